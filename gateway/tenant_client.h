// Calls to the pool on a tenant's behalf. The pool applies that tenant's limits and shows it only what is its
// own.
#pragma once

#include "gateway/cluster/peers.h"
#include "lib/api/client.h"
#include "lib/base/json.h"
#include "lib/http/server_connection.h"
#include "lib/http/url.h"

namespace mayfly::gateway {

// The gateway cannot connect to anything. It makes a socket pair for each request, and passes one end to the
// pool over `channel`, in a message that holds the tenant's name.
//
// In a cluster, a client spans the pools of all replicas, unless it is for one of them.
class TenantClient final : public api::Client {
 public:
  // A wait fails with ECANCELED as soon as the peer of `client_socket` hangs up; -1 is for none.
  TenantClient(int channel, std::string tenant, int client_socket)
      : channel_(channel), tenant_(std::move(tenant)), client_socket_(client_socket) {}

  const std::string& tenant() const { return tenant_; }

  // A replica that is draining takes no new sandbox itself.
  TenantClient spanning(std::shared_ptr<const Peers> peers, bool is_draining) const;
  TenantClient at(unsigned replica) const;
  TenantClient without_client() const;

  bool spans_replicas() const { return peers_ && !replica_; }
  const Peers* peers() const { return peers_.get(); }
  bool is_draining() const { return is_draining_; }

  // A connection on which nothing has been sent, to this replica's pool unless the client is for another.
  Result<api::Request> connect() const;

 private:
  Result<api::Request> send(const api::Target& target, std::optional<std::string_view> body) const override;
  Result<Json> ask(const api::Target& target, std::string_view body, const WaitLimit& limit) const override;

  int channel_;
  std::string tenant_;
  int client_socket_;
  std::shared_ptr<const Peers> peers_;
  std::optional<unsigned> replica_;
  bool is_draining_ = false;
};

}  // namespace mayfly::gateway
