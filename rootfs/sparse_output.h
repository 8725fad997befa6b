// Buffered writes to a new file that fills mostly from front to back. Zero blocks stay holes.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "lib/base/result.h"

namespace mayfly::rootfs {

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

}  // namespace mayfly::rootfs
