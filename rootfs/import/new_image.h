// What every way of making an image shares: its options, and writing the disk and its record.
#pragma once

#include <functional>
#include <string>

#include "base/units.h"
#include "rootfs/erofs_writer.h"
#include "rootfs/image_store.h"

namespace mayfly::rootfs {

struct ImageOptions {
  std::string name;  // canonical; empty if the user gave none
  std::uint64_t max_bytes = 64 * GiB;
  bool quiet = false;
};

using Filler = std::function<Result<>(ErofsWriter& writer)>;

// Writes an image's files into the folder, flushed, and returns its id.
Result<std::string> write_image(const std::string& folder, const ImageConfig& config, const Filler& fill,
                                bool quiet);

// The same in two steps, for a disk that another process writes.
Result<Fd> create_disk(const std::string& folder);
Result<std::string> seal_image(const std::string& folder, const ImageConfig& config, const Fd& disk,
                               bool quiet);

}  // namespace mayfly::rootfs
