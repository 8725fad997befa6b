// The guest's end of a connection to a published port.
#pragma once

#include <cstdint>

#include "lib/base/result.h"

namespace mayfly::agent {

// Connects to the port on the guest's loopback, and carries bytes both ways until both sides are done.
Result<> carry_inbound(int socket, std::uint16_t port);

}  // namespace mayfly::agent
