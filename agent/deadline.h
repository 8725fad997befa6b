// The guest's copy of the sandbox's deadline. It lets the tasks end on time even if the host's process that
// would ask for that is stopped. The host does not rely on it; see sandbox/machine/watchdog.h.
#pragma once

#include "lib/base/result.h"

namespace mayfly::agent {

// Takes `set_deadline` frames until the host hangs up, and kills every task when the latest has run out.
Result<> follow_deadline(int socket, int tasks);

bool is_past_deadline();

}  // namespace mayfly::agent
