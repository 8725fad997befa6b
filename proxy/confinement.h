// The proxy parses hostile bytes while it holds secrets, so it gives up all that it can.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly::proxy {

// Raises the limit on descriptors towards `wanted`, and returns what it got.
Result<std::size_t> allow_descriptors(std::size_t wanted);

// Confines this process for good: bounded memory, no root, no capabilities, few system calls, and no files
// but the system's and those in `readable`. Call it while there is only one thread. Returns the names of the
// layers that were applied.
Result<std::vector<std::string>> confine(const std::vector<std::string>& readable);

}  // namespace mayfly::proxy
