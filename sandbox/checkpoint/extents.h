// The arithmetic of layers: which bytes of a guest's memory or disk are in which file. It makes no system
// call.
#pragma once

#include <span>
#include <vector>

#include "snapshot/ranges.h"

namespace mayfly::checkpoint {

using snapshot::Extent;
using snapshot::page_size;
using snapshot::Range;

// Unless a function says otherwise, these are in rising order and do not overlap.
using Ranges = std::vector<Range>;
using Extents = std::vector<Extent>;

// A request to the VMM carries 16 descriptors, and each layer takes one.
inline constexpr std::size_t max_layers = 8;

// Each extent of memory costs a copy one mmap() as it starts.
inline constexpr std::size_t max_planned_extents = 8192;

// Takes ranges in any order. Joins those that overlap, or have at most `gap` bytes between them.
Ranges join_ranges(Ranges ranges, std::uint64_t gap = 0);

// As extents of a file that holds each range at its own offset.
Extents in_place(std::span<const Range> ranges, std::uint64_t file);

// The parts of `extents` outside the ranges, or within one.
Extents without(std::span<const Extent> extents, std::span<const Range> ranges);
Extents within(std::span<const Extent> extents, Range range);

// `upper`, and as much of `lower` as it leaves to be seen.
Extents overlay(std::span<const Extent> lower, std::span<const Extent> upper);

// What a new layer over `lower` must hold. That is the changed ranges, and more where that keeps the result
// within max_layers and max_planned_extents, however long a chain of checkpoints grows.
Ranges plan_layer(std::span<const Extent> lower, Ranges changed);

}  // namespace mayfly::checkpoint
