// Inside the emulated host: assembling its root from the shares.
#pragma once

#include "emulator/launch_request.h"

namespace mayfly::emulator {

// Leaves the initramfs for the root that early.sh began, and ends up in the request's directory.
Result<> assemble_root(const LaunchRequest& request);

}  // namespace mayfly::emulator
