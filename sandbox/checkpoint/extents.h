// What a checkpoint's new layer holds. It makes no system call.
#pragma once

#include "rootfs/extents.h"

namespace mayfly::checkpoint {

using rootfs::Extent;
using rootfs::Extents;
using rootfs::in_place;
using rootfs::join_ranges;
using rootfs::overlay;
using rootfs::page_size;
using rootfs::Range;
using rootfs::Ranges;
using rootfs::within;
using rootfs::without;

// Each layer takes a descriptor in every copy.
inline constexpr std::size_t max_layers = 8;

// Each extent of memory costs a copy one mmap() as it starts.
inline constexpr std::size_t max_planned_extents = 8192;

// What a new layer over `lower` must hold. That is the changed ranges, and more where that keeps the result
// within max_layers and max_planned_extents, however long a chain of checkpoints grows.
Ranges plan_layer(std::span<const Extent> lower, Ranges changed);

}  // namespace mayfly::checkpoint
