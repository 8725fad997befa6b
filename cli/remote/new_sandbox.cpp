#include "cli/remote/new_sandbox.h"

#include <nlohmann/json.hpp>

#include "cli/remote/body.h"
#include "cli/remote/new_mounts.h"
#include "cli/remote/port_forwards.h"
#include "cli/remote/sandbox_client.h"
#include "lib/api/answers.h"

namespace mayfly::cli {

Result<std::string> create_sandbox(const PoolClient& pool, const RunPlan& plan,
                                   const AnnounceSandbox& announce) {
  Json body = TRY(settings_body(plan));
  PortForwards ports = TRY(PortForwards::take_from(body, pool, plan.spec));
  auto mounts = TRY(NewMounts::prepare(pool, plan.spec, body));
  const Json sandbox = TRY(pool.call(api::create_sandbox(), encode_body(std::move(body))));
  const std::string id = TRY(api::read<api::SandboxInfo>(sandbox)).id;
  const auto handed_over = [&]() -> Result<> {
    TRY(mounts->adopt(id));
    mounts.reset();
    TRY(ports.leave_serving(id));
    return announce ? announce(id, sandbox) : Result<>();
  }();
  if (handed_over) return id;
  mounts.reset();
  (void)remove_sandbox(pool, id);
  return Failure(handed_over.error());
}

}  // namespace mayfly::cli
