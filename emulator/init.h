// The emulated host's PID 1.
#pragma once

namespace mayfly::emulator {

[[noreturn]] void run_init();

}  // namespace mayfly::emulator
