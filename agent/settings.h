// The kernel's settings that a distribution's init and Docker would have made before a program starts.
#pragma once

#include "lib/base/result.h"

namespace mayfly::agent {

// Sets the sysctls, the resource limits that tasks inherit, and the devices' modes. Needs /proc and /dev.
Result<> apply_settings();

}  // namespace mayfly::agent
