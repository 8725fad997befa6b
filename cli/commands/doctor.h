// `mayfly doctor`: whether this machine can run sandboxes, and how to fix it if not.
#pragma once

namespace mayfly::cli {

// Prints every check. Returns the exit status: 0 only if `mayfly run` can work.
// With `report`, it also describes the machine.
int doctor(bool json, bool report);

}  // namespace mayfly::cli
