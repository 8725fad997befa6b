// Where a cluster's replicas are.
#pragma once

#include <map>

#include "rules/address.h"

namespace mayfly::gateway {

struct PeerAddress {
  bool operator==(const PeerAddress&) const = default;

  rules::Address address;
  std::uint16_t port = 0;
};

using PeerAddresses = std::map<unsigned, PeerAddress>;  // by replica

// From the SRV records of a headless Service. Each names a pod of a StatefulSet, whose name ends in its
// number, and the answer has that pod's address too.
Result<PeerAddresses> read_service_records(std::string_view answer);
Result<PeerAddresses> look_up_service(const std::string& name);

}  // namespace mayfly::gateway
