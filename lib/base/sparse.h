// Files with holes.
#pragma once

#include <cstdint>
#include <string_view>

#include "lib/base/result.h"

namespace mayfly {

struct DataRun {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
};

// The first run of data from `offset` on, cut off at `size`. If only a hole is left, it starts at `size`.
// Where the filesystem cannot tell, all the rest counts as data. This moves the file's position.
DataRun next_data(int file, std::uint64_t offset, std::uint64_t size);

bool is_zero(std::string_view bytes);

// Leaves out each block that is all zeros. The caller sets the file's size at the end.
Result<> write_with_holes(int file, std::string_view bytes, std::uint64_t offset);

// Copies the first `size` bytes to an empty file. Some filesystems, 9p among them, do not say where the holes
// are, so blocks of zeros become holes too.
Result<> copy_with_holes(int from, int to, std::uint64_t size);

}  // namespace mayfly
