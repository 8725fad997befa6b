// Faults for tests to inject at each step of a write-back.
//
// MAYFLY_FAILPOINTS is a list, with commas, of ACTION@N or ACTION@NAME:N. It takes effect at the Nth
// failpoint that mayfly-writeback passes, or at the Nth of that name. ACTION is `kill`, `stop` (SIGSTOP) or
// `full`, which fails the step as a full disk would.
#pragma once

#include <string_view>

#include "base/result.h"

namespace mayfly::workspace {

inline constexpr const char* failpoints_variable = "MAYFLY_FAILPOINTS";

// Comes before a step.
Result<> failpoint(std::string_view name);

}  // namespace mayfly::workspace
