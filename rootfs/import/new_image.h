// What every way of making an image shares: its options, and adding a layer to a disk.
#pragma once

#include <functional>
#include <string>

#include "lib/base/units.h"
#include "rootfs/erofs_writer.h"
#include "rootfs/image_store.h"

namespace mayfly::rootfs {

using Names = std::vector<std::string>;

struct ImageOptions {
  std::string name;  // canonical; empty if the user gave none
  std::uint64_t max_bytes = 64 * GiB;
  bool quiet = false;
  bool is_cached = false;  // a pool may drop it
  bool confines = true;    // only tests and fuzzers read hostile bytes in their own process
};

// Adds a layer's changes to the writer. What it returns comes back as the layer's note.
using Filler = std::function<Result<std::string>(ErofsWriter& writer)>;

struct NewLayer {
  Disk disk;
  std::string note;
};

// Stores what `fill` makes of `base`, which is empty or is in the store and held by the draft. If `confined`,
// the filler runs in a process that can use only the descriptors that are open now.
Result<NewLayer> add_layer(const DiskStore& store, const Draft& draft, const Disk& base, const Filler& fill,
                           bool confined);

}  // namespace mayfly::rootfs
