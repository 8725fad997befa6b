// An emulated host saved after it booted and before it had a job. Resuming one skips the boot.
#pragma once

#include "emulator/machine.h"

namespace mayfly::emulator {

// Invalid if none was saved for such a machine.
Fd open_saved_state(const Machine::Setup& setup);

// Boots the default machine and saves it among the installed files, unless that is done already.
Result<> save_default_machine(const Install& install);

}  // namespace mayfly::emulator
