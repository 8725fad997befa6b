// Inside the emulated host: running the job's command.
#pragma once

#include "emulator/launch_request.h"
#include "emulator/link.h"

namespace mayfly::emulator {

// As PID 1: runs the command, relays its streams and reports its status. Returns only on a failure,
// since the caller ends the machine once it has everything.
Result<> run_command(const LaunchRequest& request, Link& link);

}  // namespace mayfly::emulator
