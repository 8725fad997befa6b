// Runs one command and relays its input, output and end over a connection.
#pragma once

#include "agent/protocol.h"
#include "agent/users.h"

namespace mayfly::agent {

// `tasks` is the cgroup of all tasks, and `lookups` is from watch_lookups(), or -1. If the host hangs up, the
// command is killed.
Result<> run_and_relay(int socket, const Exec& exec, const User& user, int tasks, int lookups);

}  // namespace mayfly::agent
