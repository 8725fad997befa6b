// Large files, which may have holes.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "lib/base/extents.h"
#include "lib/base/fd.h"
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

// Buffered writes to a new file that fills mostly from front to back. Blocks of zeros stay holes.
class SparseOutput {
 public:
  explicit SparseOutput(int file);

  // Before any write, for a file that has this many bytes already.
  void continue_from(std::uint64_t size) { start_ = size; }

  // Where to put the bytes for `offset` onwards: at most `size`, and at least one. It lasts until the next
  // call. Nothing may have been written past `offset`.
  Result<std::span<char>> buffer_at(std::uint64_t offset, std::uint64_t size);

  // Anywhere. Going back further than the buffer costs a system call.
  Result<> write_at(std::uint64_t offset, std::string_view bytes);

  // Writes what is buffered, and sets the file's size.
  Result<> finish(std::uint64_t size);

  // After finish(): makes a range zero again.
  Result<> erase(std::uint64_t offset, std::uint64_t size) const;

 private:
  Result<> flush();

  int file_;
  std::vector<char> window_;  // zero past used_
  std::uint64_t start_ = 0;   // the window's offset in the file; nothing past it is written yet
  std::size_t used_ = 0;
};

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

}  // namespace mayfly
