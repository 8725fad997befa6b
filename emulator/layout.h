// Which of the real host's files the emulated one sees.
#pragma once

#include "emulator/emulator.h"
#include "emulator/launch_request.h"
#include "lib/base/locations.h"

namespace mayfly::emulator {

// Fills in the request's mounts, aliases and directory.
Result<> lay_out(const Job& job, const Install& install, LaunchRequest& request);

}  // namespace mayfly::emulator
