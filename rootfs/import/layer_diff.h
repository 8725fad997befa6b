// The inverse of applying a layer: the tar that turns one disk's tree into another's.
#pragma once

#include "rootfs/disk.h"
#include "rootfs/import/tar_writer.h"

namespace mayfly::rootfs {

// `lower` is empty, or is a disk that `upper` was built on, so that a file which both have has one inode
// number.
Result<> write_layer_diff(const Disk& lower, const Disk& upper, TarWriter& tar);

}  // namespace mayfly::rootfs
