// What the gateway does with a request.
#pragma once

#include "gateway/settings.h"
#include "gateway/upstream.h"

namespace mayfly::gateway {

namespace e2b {
class Watchers;
}

// A request whose head has arrived. Its handler runs on the connection's own thread, and may wait.
struct Call {
  Client& client;
  const Settings& settings;

  // The way to the pool. Call it once the request has proved that it is this tenant's: from then on the
  // request counts as one of the tenant's max_requests, and its connection gives way to no other.
  std::function<Result<PoolClient>(const Tenant&)> act_for;

  // For finding out whose sandbox a request with no key is about. It counts against no tenant.
  std::function<PoolClient(const Tenant&)> search_as;

  e2b::Watchers& watchers;
};

// Answers the call, or returns the error to answer with.
Result<> serve_call(const Call& call);

}  // namespace mayfly::gateway
