// The guest's time, as the host gives it: the time of day and the sandbox's deadline.
#pragma once

#include "agent/protocol.h"

namespace mayfly::agent {

Result<> set_clock(std::int64_t unix_ns);

// The clock jumps forward to the host's time. It jumps back only if the host's did; otherwise it is slowed.
Result<> follow_host_time(const HostTime& host);

// Takes `set_deadline` frames until the host hangs up, and kills every task when the latest has run out.
// So the tasks end on time even if the host's process that would end them is stopped. The host does not rely
// on this; see sandbox/machine/watchdog.h.
Result<> follow_deadline(int socket, int tasks);

bool is_past_deadline();

}  // namespace mayfly::agent
