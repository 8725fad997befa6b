// The guest's side of its network: the interfaces, the connections that the agent makes or ends, and the
// lookups that fail when there is no network.
#pragma once

#include "agent/protocol.h"

namespace mayfly::agent {

Result<> bring_up_loopback();
// It may be called again.
Result<> bring_up_ethernet(const Network& network);

// For a copy of a sandbox: aborts every TCP connection from this address to another. Their other ends stayed
// with the parent's proxy, so a program that waits on one would wait for ever. It now gets ECONNRESET.
void reset_connections_from(const std::string& address);

// For a published port: connects to it on the guest's loopback, and carries bytes both ways until both sides
// are done.
Result<> carry_inbound(int socket, std::uint16_t port);

// A non-blocking socket that is readable once a lookup has failed, so that the host can explain why.
//
// With no name server configured, a resolver asks 127.0.0.1. The kernel answers "port unreachable" and quotes
// the query. Reading those answers takes no port from the task, and leaves alone a name server that it runs.
Result<Fd> watch_lookups();

// Takes a batch of the failed lookups that wait on the socket.
std::vector<Lookup> failed_lookups(int socket);

}  // namespace mayfly::agent
