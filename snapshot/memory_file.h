// Guest RAM as a mapping, and as a sparse file that holds it byte for byte, without the MMIO hole.
#pragma once

#include <span>
#include <utility>

#include "snapshot/ranges.h"

namespace mayfly::snapshot {

inline constexpr std::size_t huge_page_size = std::size_t{2} << 20;

class Mapping {
 public:
  // Neither of these touches or reserves a page, so neither takes longer for a larger guest.
  static Result<Mapping> zeroed(std::size_t size);

  // Maps the file privately, with anonymous memory in place of its holes. Writing to a mapped hole would take
  // two pages, the file's and the guest's copy, and on tmpfs the file would keep its page for ever.
  static Result<Mapping> copy_on_write(int file, std::size_t size);

  static Result<Mapping> shared(int file, std::size_t size);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  // Maps each extent privately, in place of what was there.
  Result<> lay_over(const Layers& layers);

  std::span<char> bytes() const { return bytes_; }

 private:
  static Result<Mapping> map(int file, std::size_t size, int flags);
  Result<> place(int file, const Extent& extent);

  std::span<char> whole_;
  std::span<char> bytes_;
};

// Into an empty file. Long runs of zeros become holes.
Result<> write_memory_file(int file, std::span<const char> ram);

// The same with only these ranges, zeros included. All else is holes.
Result<> write_memory_diff(int file, std::span<const char> ram, std::span<const Range> ranges);

}  // namespace mayfly::snapshot
