// The outer system-call filter, which holds from before the program's first instruction.
#pragma once

#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly::jailer {

// Loads the filter and replaces this process, with an empty environment. Returns only if it cannot.
Failure exec_under_filter(const std::vector<std::string>& argv);

}  // namespace mayfly::jailer
