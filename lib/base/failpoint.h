// Faults for tests to inject at each step that moves a task's changes.
//
// MAYFLY_FAILPOINTS is a plan, or the absolute path of a file that holds one. A plan is a list, with commas,
// of ACTION@NAME:N, which takes effect at the Nth failpoint of that name that a process passes. ACTION is
// `kill`, `stop` (SIGSTOP) or `full`, which fails the step as a full disk would. The counts start again when
// the plan changes.
//
// Every step of the CLI or the pool has the name `owner`. Each step of mayfly-writeback has its own name, and
// ACTION@N counts them all.
#pragma once

#include "lib/base/result.h"

namespace mayfly {

inline constexpr const char* failpoints_variable = "MAYFLY_FAILPOINTS";
inline constexpr std::string_view owner_step = "owner";

// The plan for a mayfly-writeback that is about to start, or nothing. One in a file serves only one process.
std::string take_failpoints_for_writer();

// Comes before a step.
Result<> failpoint(std::string_view name);

}  // namespace mayfly
