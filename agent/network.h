// The guest's network interfaces.
#pragma once

#include "agent/protocol.h"

namespace mayfly::agent {

Result<> bring_up_loopback();
// It may be called again.
Result<> bring_up_ethernet(const Network& network);

}  // namespace mayfly::agent
