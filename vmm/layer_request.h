// The parts of requests that name ranges and layers, and the checks on the files that they name.
#pragma once

#include "vmm/backings.h"

namespace mayfly::vmm {

// `size` is that of the memory or the drive.
Result<snapshot::Layers> open_layers(Opener& opener, const LayerPaths& paths, std::uint64_t size);
Result<std::vector<snapshot::Range>> read_ranges(Opener& opener, const std::string& path, std::uint64_t size);

}  // namespace mayfly::vmm
