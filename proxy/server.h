// Serves a sandbox's network: its lookups, its connections, and the packets that are refused.
#pragma once

#include <cstddef>

#include "proxy/journal.h"
#include "proxy/network.h"
#include "proxy/routes.h"
#include "proxy/tls.h"

namespace mayfly::proxy {

struct ServerParts {
  Settings& settings;
  Policy& policy;
  Network network;
  Routes host_routes;
  Tls tls;
  std::size_t max_connections;
  int owner;  // takes records, and sends new rules; the proxy stops when the owner closes it
};

// Ends the process once the owner is done and every open connection is recorded.
[[noreturn]] void serve(ServerParts parts);

}  // namespace mayfly::proxy
