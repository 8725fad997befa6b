// A thread for each client, from its handshake to its last answer.
#pragma once

#include "gateway/connections.h"
#include "gateway/e2b/builds.h"
#include "gateway/e2b/watchers.h"
#include "lib/base/units.h"
#include "lib/http/server_connection.h"
#include "proxy/stream.h"

namespace mayfly::gateway {

// Its threads are never joined, so it must last as long as the process.
class Server {
 public:
  // `max_connections` is what the process has descriptors for.
  Server(int pool_channel, std::size_t max_connections)
      : pool_channel_(pool_channel), max_connections_(max_connections) {}

  // Null until the first update that is no trial.
  std::shared_ptr<const Settings> settings();
  Result<> apply(const ConfigUpdate& update);

  // Takes some of the clients that are waiting. False if it could not for want of descriptors or memory.
  bool accept_clients(int listener, bool are_peers);

  // Serves one connection on this thread. `stream` is the client's own, on which TLS may have to start.
  void serve(ServerConnection& client, proxy::Stream& stream, Connections::Place place, bool is_peer);

  Connections& connections() { return connections_; }

 private:
  void admit(Fd socket, bool is_peer);
  Result<> start_tls(proxy::Stream& stream);

  const int pool_channel_;
  const std::size_t max_connections_;
  Connections connections_;
  SharedResource memory_{"the gateway's memory for requests", 256 * MiB};
  e2b::Watchers watchers_;
  e2b::Builds builds_;
  std::mutex mutex_;
  std::shared_ptr<const Settings> settings_;
};

}  // namespace mayfly::gateway
