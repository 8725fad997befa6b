// Connections between the gateways of one cluster.
//
// Each is TLS 1.3 with a key that comes from the cluster's secret, so both ends prove that they have it and
// no certificate is involved. The key's name says which replica is meant, and for which tenant.
#pragma once

#include <set>

#include "proxy/stream.h"

namespace mayfly::gateway {

// The gateway's descriptor for asking mayfly-peers. A question is a replica's number or `members_question`,
// and brings a socket for the answer. The answer to a number is a connection to that replica, or the reason
// why there is none. The other answer lists the members' numbers.
inline constexpr int peers_channel = 7;
inline constexpr std::string_view members_question = "members";

// Any thread may call these.
class Peers {
 public:
  static Result<std::shared_ptr<const Peers>> make(unsigned own, const std::string& secret);

  unsigned own() const { return own_; }

  // The replicas' numbers, including this one's and any that is missing below the highest.
  std::set<unsigned> members() const;

  // Given a tenant, the connection leads to that replica's pool. Given none, it leads to the replica's
  // gateway, for passing on a client's request as it is. Fails as `unavailable`, having sent nothing.
  Result<std::unique_ptr<ByteStream>> connect(unsigned replica, const std::string& tenant) const;

  // Returns the tenant.
  Result<std::string> accept(proxy::Stream& stream, Deadline deadline) const;

 private:
  unsigned own_ = 0;
  std::string key_;
  proxy::TlsContext server_;
  proxy::TlsContext client_;
};

}  // namespace mayfly::gateway
