// The CLI's commands. Each takes the words after its name and returns the exit status.
#pragma once

#include "cli/arguments.h"

namespace mayfly::cli {

Result<int> run_command(const Words& words);
Result<int> image_command(const Words& words);
Result<int> emulate_command(const Words& words);
Result<int> log_command(const Words& words);
Result<int> stats_command(const Words& words);
Result<int> gc_command(const Words& words);

}  // namespace mayfly::cli
