// Calls to the pool on a tenant's behalf. The pool applies that tenant's limits and shows it only what is its
// own.
#pragma once

#include "base/json.h"
#include "base/percent.h"
#include "gateway/client.h"
#include "gateway/cluster/peers.h"

namespace mayfly::gateway {

// One request to the pool, and its answer. Destroying it hangs up, which kills a command that it runs.
//
// A wait fails with ECANCELED as soon as the client hangs up. After ETIMEDOUT it may be repeated.
class Upstream {
 public:
  Upstream(Link link, int client_socket) : link_(std::move(link)), client_socket_(client_socket) {}

  // If `body` is nullopt, it follows in pieces.
  Result<> send_request(std::string_view method, std::string_view target,
                        std::optional<std::string_view> body);

  // The next piece of a body that was left open. An empty one ends it. If the pool has stopped reading, this
  // fails with its refusal.
  Result<> send(std::string_view piece);

  // Waits for the answer's head. A refusal comes back as the error that the pool sent, with its kind and
  // field. The functions below call this first.
  Result<> read_head(Deadline deadline = no_deadline);
  const HttpHead& head() const { return head_; }
  const std::string& refusal() const { return refusal_; }  // its body

  // The next piece of the body; empty at its end.
  Result<std::string> read_piece(Deadline deadline = no_deadline);

  // The next line of a streamed answer; null at its end.
  Result<Json> read_line(Deadline deadline = no_deadline);

  // The whole answer; null if it has no body.
  Result<Json> read_json();
  Result<std::string> read_rest();

  // Lets the request outlive the client's connection.
  void ignore_client() { client_socket_ = -1; }

  Link& link() { return link_; }

 private:
  Result<> wait(Deadline deadline);
  Result<std::string> next_piece(Deadline deadline);

  Link link_;
  int client_socket_;
  HttpHead head_;
  bool has_ended_ = false;
  std::string refusal_;
  std::string lines_;
};

// The gateway cannot connect to anything. It makes a socket pair for each request, and passes one end to the
// pool over `channel`, in a message that holds the tenant's name.
//
// In a cluster, a client spans the pools of all replicas, unless it is for one of them.
class PoolClient {
 public:
  // `client_socket` is watched for a hang-up; -1 for none.
  PoolClient(int channel, std::string tenant, int client_socket)
      : channel_(channel), tenant_(std::move(tenant)), client_socket_(client_socket) {}

  const std::string& tenant() const { return tenant_; }

  // A replica that is draining takes no new sandbox itself.
  PoolClient spanning(std::shared_ptr<const Peers> peers, bool is_draining) const;
  PoolClient at(unsigned replica) const;
  PoolClient without_client() const;

  bool spans_replicas() const { return peers_ && !replica_; }
  const Peers* peers() const { return peers_.get(); }
  bool is_draining() const { return is_draining_; }

  // A connection on which nothing has been sent, to this replica's pool unless the client is for another.
  Result<Upstream> connect() const;

  // Sends a request. If `body` is nullopt, the caller sends it in pieces with Upstream::send().
  Result<Upstream> open(std::string_view method, std::string_view target,
                        std::optional<std::string_view> body = "") const;

  Result<Json> call(std::string_view method, std::string_view target, std::string_view body = "") const;

  // A connection to a port in a guest, for forward() or relay().
  Result<Upstream> tunnel(std::string_view sandbox, std::uint16_t port) const;

 private:
  int channel_;
  std::string tenant_;
  int client_socket_;
  std::shared_ptr<const Peers> peers_;
  std::optional<unsigned> replica_;
  bool is_draining_ = false;
};

}  // namespace mayfly::gateway
