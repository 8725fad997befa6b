// One task in one sandbox, from the CLI.
#pragma once

#include "cli/run_options.h"
#include "sandbox/sandbox.h"

namespace mayfly::cli {

// Called while the sandbox still lives, if the task succeeded.
using AfterTask = std::function<Result<>(Sandbox&)>;

Result<int> run_here(RunPlan plan, const AfterTask& after_task = {});

// Runs the same command again on an emulated host that sees only the folders it needs.
Result<int> run_emulated(const RunPlan& plan);

}  // namespace mayfly::cli
