// A guest's memory or disk as a checkpoint keeps it: parts of a few files, with zeros between them.
#pragma once

#include "sandbox/checkpoint/stored_file.h"

namespace mayfly::checkpoint {

struct Layers {
  std::vector<std::string> files;  // in the checkpoint's folder
  Extents extents;
  MAYFLY_STORED("layers", files, extents)
};

// Bytes that differ from those of the layers, each at its own offset in a file.
struct Delta {
  int file;
  Ranges ranges;
};

Result<std::vector<Fd>> open_layers(int folder, const Layers& layers);

// Writes a new layer over `lower`, whose files are in `lower_folder`, to the empty file `output`. The result
// calls it `name`, and lists only the files of which something is still seen. Fails with EDQUOT rather than
// write more than `room` bytes.
Result<Layers> add_layer(int lower_folder, const Layers& lower, const Delta& delta, int output,
                         const std::string& name, std::uint64_t room);

}  // namespace mayfly::checkpoint
