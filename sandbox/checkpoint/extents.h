// What a checkpoint's new layer holds. It makes no system call.
#pragma once

#include "lib/base/extents.h"

namespace mayfly::checkpoint {

// Each layer takes a descriptor in every copy.
inline constexpr std::size_t max_layers = 8;

// Each extent of memory costs a copy one mmap() as it starts.
inline constexpr std::size_t max_planned_extents = 8192;

// What a new layer over `lower` must hold. That is the changed ranges, and more where that keeps the result
// within max_layers and max_planned_extents, however long a chain of checkpoints grows.
Ranges plan_layer(std::span<const Extent> lower, Ranges changed);

}  // namespace mayfly::checkpoint
