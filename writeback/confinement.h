// mayfly-writeback reads a guest's bytes with the right to change its caller's files, so it gives up every
// other right first. The git that it runs inherits all of this.
#pragma once

#include <string>
#include <vector>

#include "lib/confine/landlock.h"

namespace mayfly::writeback {

// Confines this process for good: bounded memory, no network, few system calls and, where the kernel has
// Landlock, no files but the system's programs, `source` and `folders`. `source` may be -1. Keep the result.
Result<confine::Reach> confine_to(int source, confine::Access source_access,
                                  const std::vector<std::string>& folders, std::uint64_t max_memory);

}  // namespace mayfly::writeback
