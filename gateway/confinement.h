// The gateway parses what anyone on the network sends, so it gives up all that it can.
#pragma once

#include "lib/base/result.h"

namespace mayfly::gateway {

// Confines this process for good: bounded memory, no root, no capabilities, no files, and no sockets but
// those that it accepts or makes in pairs. Call it while there is only one thread.
Result<> confine();

}  // namespace mayfly::gateway
