// Works out which bytes of a disk, or of a guest's memory, are in which layer file. It makes no system call.
#pragma once

#include <span>
#include <vector>

#include "snapshot/ranges.h"

namespace mayfly::rootfs {

using snapshot::Extent;
using snapshot::page_size;
using snapshot::Range;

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

}  // namespace mayfly::rootfs
