// Where a cluster's replicas are.
#pragma once

#include <map>

#include "lib/rules/endpoint.h"

namespace mayfly::gateway {

using PeerAddress = rules::Endpoint;
using PeerAddresses = std::map<unsigned, PeerAddress>;  // by replica

// From the SRV records of a headless Service. Each names a pod of a StatefulSet, whose name ends in its
// number, and the answer has that pod's address too.
Result<PeerAddresses> read_service_records(std::string_view answer);
Result<PeerAddresses> look_up_service(const std::string& name);

}  // namespace mayfly::gateway
