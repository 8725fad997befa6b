// The emulated host's PID 1. It assembles the root from the shares, and runs the job's command.
#pragma once

namespace mayfly::emulator {

[[noreturn]] void run_init();

}  // namespace mayfly::emulator
