#include "pool/tenant_access.h"

#include <algorithm>
#include <array>

#include "pool/refusal.h"

namespace mayfly::pool {
namespace {

// The routes that name no sandbox. Each keeps to `call.tenant` itself.
constexpr auto open_routes = std::to_array<std::string_view>({
    "/v1/run",
    "/v1/sandboxes",
    "/v1/checkpoints",
    "/v1/checkpoints/{item}",
    "/v1/pieces",
    "/v1/pieces/{item}",
    "/v1/contexts/{item}",
    "/v1/builds",
    "/v1/changes",
    "/v1/changes/{id}",
    "/v1/changes/{id}/{item}",
    "/v1/commands/{id}/stdin",
    "/v1/commands/{id}/cancel",
    "/v1/commands/{id}/resize",
});

}  // namespace

Result<> admit_tenant(Call& call, std::string_view route) {
  const std::string& name = call.client.tenant();
  if (name.empty() || (name == metrics_reader && route == "/metrics")) return {};
  call.tenant = TRY(call.pool.tenants().find(name));
  if (std::ranges::count(open_routes, route) > 0) return {};
  if (!route.starts_with("/v1/sandboxes/{id}"))
    return fail(ErrorKind::forbidden, "{} is not for tenants", route);
  call.id = TRY(call.pool.log_of(call.id, name)).sandbox;
  if (route.ends_with("/ports") && call.client.request().method == "POST") {
    return with_hint(fail(ErrorKind::forbidden, "a tenant can publish no port on the server"),
                     "connect through the route /tunnel, as `mayfly port` does");
  }
  return {};
}

}  // namespace mayfly::pool
