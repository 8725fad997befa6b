// The proxy parses hostile bytes while it holds secrets, so it gives up all that it can.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/result.h"

namespace mayfly::proxy {

// Raises the limit on descriptors towards `wanted`, and returns what it got.
Result<std::size_t> allow_descriptors(std::size_t wanted);

// For ever: bounded memory, no root, no capability, no file but the system's and those in `readable`,
// and few system calls. The caller has one thread. Returns the names of the layers applied.
Result<std::vector<std::string>> confine(const std::vector<std::string>& readable);

}  // namespace mayfly::proxy
