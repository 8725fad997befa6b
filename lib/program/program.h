// What the CLI and the pool both do around their work.
#pragma once

#include "lib/program/arguments.h"

namespace mayfly {

// Resets inherited state (closed standard streams, signal dispositions) and runs `work`. If that fails, it
// prints the error and returns 125.
int run_program(std::string_view name, const Words& words, Result<int> (*work)(const Words&));

}  // namespace mayfly
