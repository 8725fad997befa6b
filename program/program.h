// What the CLI and the pool both do around their work.
#pragma once

#include "program/arguments.h"

namespace mayfly {

// Undoes what a caller may have left odd in this process, runs `work`, and reports its failure as 125.
int run_program(std::string_view name, const Words& words, Result<int> (*work)(const Words&));

}  // namespace mayfly
