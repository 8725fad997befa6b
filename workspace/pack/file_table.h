// The table at the end of a mount's disk, behind its filesystem, which says in which blocks each file's data
// lies. It goes wherever the disk goes, to a checkpoint or a server, so that a sandbox's owner can always
// turn the blocks that were read into paths. A guest can see it, and learns nothing that the filesystem does
// not say.
//
// Version 1 starts at a block. Each entry is a 32-bit first block, a 32-bit count of blocks, a 32-bit length
// and a path of that length, from the disk's root. Entries are in the order of their blocks, and only the
// names of one file share any. Zeros follow, and the disk's last 32 bytes are "mayfly files 1\n\0" and the
// 64-bit offsets of the table's start and end. Numbers are little-endian.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "lib/base/result.h"

namespace mayfly::workspace {

struct FileBlocks {
  std::string_view path;
  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

Result<> append_file_table(int disk, std::vector<FileBlocks> files);
// For a disk that is about to be amended.
Result<> remove_file_table(int disk);

// Fails if the disk has no table, or a damaged one. A tenant may have sent the disk, so this trusts none of
// it, and holds little of it at a time.
Result<> for_each_file(int disk, const std::function<void(const FileBlocks&)>& visit);

}  // namespace mayfly::workspace
