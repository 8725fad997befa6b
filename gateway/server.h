// A thread for each client, from its handshake to its last answer.
#pragma once

#include "gateway/client.h"
#include "gateway/connections.h"
#include "gateway/e2b/builds.h"
#include "gateway/e2b/watchers.h"

namespace mayfly::gateway {

// Its threads are never joined, so it must last as long as the process.
class Server {
 public:
  // `max_connections` is what the process has descriptors for.
  Server(int pool_channel, std::size_t max_connections)
      : pool_channel_(pool_channel), max_connections_(max_connections) {}

  // Null until the first orders that are no trial.
  std::shared_ptr<const Settings> settings();
  Result<> obey(const Orders& orders);

  // Takes some of the clients that are waiting. False if it could not for want of descriptors or memory.
  bool accept_clients(int listener, bool are_peers);

  // Serves one connection on this thread.
  void serve(Client& client, Connections::Place place, bool is_peer);

  Connections& connections() { return connections_; }

 private:
  void admit(Fd socket, bool is_peer);
  Result<> start_tls(Client& client);

  const int pool_channel_;
  const std::size_t max_connections_;
  Connections connections_;
  e2b::Watchers watchers_;
  e2b::Builds builds_;
  std::mutex mutex_;
  std::shared_ptr<const Settings> settings_;
};

}  // namespace mayfly::gateway
