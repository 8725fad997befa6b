// Layers as tars (OCI image specification, layer.md): applying one to a disk, and making one from two disks.
#pragma once

#include "rootfs/erofs_writer.h"
#include "rootfs/import/tar_reader.h"
#include "rootfs/import/tar_writer.h"

namespace mayfly::rootfs {

// Files' sizes are spent from the budget.
Result<> apply_layer(TarReader& tar, ErofsWriter& writer, Budget& budget);

// Where a path leads when symlinks on the way to its last name are followed, as if the tree were the root.
// What does not exist yet is taken for a folder.
Result<std::string> resolve_parents(const FileTree& tree, std::string_view path);

// Writes the tar that turns `lower`'s tree into `upper`'s. `lower` is empty, or is a disk that `upper` was
// built on, so that a file which both have has one inode number.
Result<> write_layer_diff(const Disk& lower, const Disk& upper, TarWriter& tar);

}  // namespace mayfly::rootfs
