// Notices lookups in a guest that has no network, so that the host can explain why they failed.
//
// With no name server configured, a resolver asks 127.0.0.1. The kernel answers "port unreachable" and quotes
// the query. Reading those answers takes no port from the task, and leaves alone a name server that it runs.
#pragma once

#include <vector>

#include "agent/protocol.h"

namespace mayfly::agent {

// A non-blocking socket that is readable once a lookup has failed.
Result<Fd> watch_lookups();

// Takes a batch of those that wait on the socket.
std::vector<Lookup> failed_lookups(int socket);

}  // namespace mayfly::agent
