// The network connections that a copy inherits from the sandbox that was saved.
#pragma once

#include <string>

namespace mayfly::agent {

// Aborts every TCP connection from this address to another. Their other ends stayed with the parent's proxy,
// so a program that waits on one would wait for ever. It now gets ECONNRESET.
void reset_connections_from(const std::string& address);

}  // namespace mayfly::agent
