// Works out which bytes of a disk, or of a guest's memory, are in which layer file. It makes no system call.
#pragma once

#include <span>
#include <vector>

#include "lib/base/wire.h"

namespace mayfly {

// Every number below is a count of bytes, and a multiple of this.
inline constexpr std::uint64_t page_size = 4096;

// The layout of these two never changes: see snapshot/ranges.h.
struct Range {
  std::uint64_t end() const { return start + size; }
  bool operator==(const Range&) const = default;

  std::uint64_t start = 0;
  std::uint64_t size = 0;
};

// A range whose bytes are at `offset` in one of several files.
struct Extent {
  std::uint64_t end() const { return start + size; }
  bool operator==(const Extent&) const = default;

  std::uint64_t start = 0;
  std::uint64_t size = 0;
  std::uint64_t file = 0;
  std::uint64_t offset = 0;
  MAYFLY_STORED("extent", start, size, file, offset)
};

// Unless a function says otherwise, these are in rising order and do not overlap.
using Ranges = std::vector<Range>;
using Extents = std::vector<Extent>;

// Takes ranges in any order. Joins those that overlap, or have at most `gap` bytes between them.
Ranges join_ranges(Ranges ranges, std::uint64_t gap = 0);

// As extents of a file that holds each range at its own offset.
Extents in_place(std::span<const Range> ranges, std::uint64_t file);

// The parts of `extents` outside the ranges, or within one.
Extents without(std::span<const Extent> extents, std::span<const Range> ranges);
Extents within(std::span<const Extent> extents, Range range);

// `upper`, and the parts of `lower` that it does not cover.
Extents overlay(std::span<const Extent> lower, std::span<const Extent> upper);

}  // namespace mayfly
