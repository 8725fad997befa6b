// Applies a layer's tar to the disk that is being written (OCI image specification, layer.md).
#pragma once

#include "rootfs/erofs_writer.h"
#include "rootfs/import/tar_reader.h"

namespace mayfly::rootfs {

// Files' sizes are spent from the budget.
Result<> apply_layer(TarReader& tar, ErofsWriter& writer, Budget& budget);

// Where a path leads when symlinks on the way to its last name are followed, as if the tree were the root.
// What does not exist yet is taken for a folder.
Result<std::string> resolve_parents(const FileTree& tree, std::string_view path);

}  // namespace mayfly::rootfs
