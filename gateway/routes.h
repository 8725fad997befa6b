// What the gateway does with a request.
#pragma once

#include "gateway/settings.h"
#include "gateway/tenant_client.h"

namespace mayfly::gateway {

namespace e2b {
class Builds;
class Watchers;
}  // namespace e2b

// A request whose head has arrived. Its handler runs on the connection's own thread, and may wait.
struct Call {
  ServerConnection& client;
  const Settings& settings;

  // The way to the pool. Call it once the request has proved that it is this tenant's: from then on the
  // request counts as one of the tenant's max_requests, and its connection gives way to no other.
  std::function<Result<TenantClient>(const Tenant&)> act_for;

  // For finding out whose sandbox a request with no key is about. It counts against no tenant.
  std::function<TenantClient(const Tenant&)> search_as;

  e2b::Watchers& watchers;
  e2b::Builds& builds;

  // Set if another replica has sent the request, which is then passed on to no other gateway. It names the
  // tenant that the other replica has authenticated. It is empty if the request is a client's own, which
  // still has its key.
  std::optional<std::string> peer_tenant;

  // Whether the gateway of this other replica should have the request as it is, and how to pass it on.
  bool is_for_another(unsigned replica) const;
  Result<> pass_to(unsigned replica) const;
};

// Answers the call, or returns the error to answer with.
Result<> serve_call(const Call& call);

// E2B's API, served over the pool's routes. docs/e2b.md says what is served and what is refused.
namespace e2b {

// Sandboxes and snapshots, for a client with a tenant's key.
bool is_for_control(std::string_view path);
Result<> serve_control(const Call& call);

// Commands, files, the interpreter and a guest's ports, for a client with one sandbox's token.
bool is_for_a_sandbox(const ServerConnection& client);
Result<> serve_sandbox(const Call& call);

}  // namespace e2b
}  // namespace mayfly::gateway
