// Reading and copying a large file by ranges. lib/base/sparse.h finds and makes the holes.
#pragma once

#include <functional>

#include "lib/base/fd.h"
#include "rootfs/extents.h"

namespace mayfly::rootfs {

Result<std::uint64_t> size_of(int file);

using TakeChunk = std::function<Result<>(std::uint64_t offset, std::string_view bytes)>;
Result<> read_ranges(int file, std::span<const Range> ranges, const TakeChunk& take);

// Gives the open file a name in the folder. That is a hard link where one can be made, and else a copy.
Result<> link_or_copy(int file, int folder, const std::string& name);

// Ranges outside which the file holds only zeros.
Result<Ranges> data_ranges(int file);

// Copies the ranges to the same places in another file.
Result<> copy_ranges(int from, int to, std::span<const Range> ranges);

Result<> read_at(int file, std::uint64_t offset, std::span<char> into);

}  // namespace mayfly::rootfs
