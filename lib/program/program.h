// What the CLI and the pool both do around their work.
#pragma once

#include "lib/program/arguments.h"

namespace mayfly {

// Resets inherited state (closed standard streams, signal dispositions) and runs `work`. If that fails, it
// prints the error and returns 125.
int run_program(std::string_view name, const Words& words, Result<int> (*work)(const Words&));

// Returns the path of one of Mayfly's own programs, if it is there. `scripts/try` leaves some out.
Result<std::string> installed(std::string path);

// An ordinary user gets a cgroup by starting again under systemd-run. This does not return if systemd can
// give the process a cgroup of its own.
Result<> restart_with_cgroup(const Words& words);

}  // namespace mayfly
