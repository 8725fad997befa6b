// `mayfly doctor`: whether this machine can run sandboxes, and how to fix it if not.
#pragma once

namespace mayfly::cli {

// Prints every check. Returns the exit status: 0 only if `mayfly run` can work.
int doctor(bool json);

}  // namespace mayfly::cli
