// Keeps the guest's time of day with the host's.
#pragma once

#include "agent/protocol.h"

namespace mayfly::agent {

// The clock jumps forward to the host's time. It jumps back only if the host's did; otherwise it is slowed.
Result<> follow_host_time(const HostTime& host);

}  // namespace mayfly::agent
