#include "cli/remote/new_sandbox.h"

#include "cli/remote/body.h"
#include "cli/remote/new_mounts.h"
#include "cli/remote/port_forwards.h"
#include "cli/remote/sandbox_client.h"
#include "cli/remote/secret_renewal.h"
#include "cli/remote/setup.h"
#include "lib/api/answers.h"

namespace mayfly::cli {

Result<NewSandbox> request_sandbox(const PoolClient& pool, SandboxOrder order) {
  if (!order.spec.setup.command.empty()) return start_after_setup(pool, std::move(order));
  auto mounts = TRY(NewMounts::prepare(pool, order.spec, order.body));
  NewSandbox sandbox{.has_log_here = mounts->keeps_log()};
  sandbox.answer = TRY(pool.call(api::create_sandbox(), encode_body(std::move(order.body)), order.limit));
  sandbox.id = TRY(api::read<api::SandboxInfo>(sandbox.answer)).id;
  const auto adopted = [&]() -> Result<> {
    if (order.is_held) {
      sandbox.hold = TRY(pool.open(api::hold_sandbox(sandbox.id)));
      sandbox.renewal = TRY(renew_secrets(pool, sandbox.id, order.spec.secret_from));
    }
    return mounts->adopt(sandbox.id);
  }();
  mounts.reset();
  if (adopted) return sandbox;
  (void)remove_sandbox(pool, sandbox.id);
  return Failure(adopted.error());
}

Result<std::string> create_sandbox(const PoolClient& pool, const RunPlan& plan,
                                   const AnnounceSandbox& announce) {
  Json body = TRY(settings_body(plan));
  PortForwards ports = TRY(PortForwards::take_from(body, pool, plan.spec));
  const NewSandbox sandbox = TRY(request_sandbox(pool, {plan.spec, std::move(body)}));
  auto handed_over = ports.leave_serving(sandbox.id);
  if (handed_over) handed_over = leave_renewing(pool, sandbox.id, plan.spec.secret_from);
  if (handed_over && announce) handed_over = announce(sandbox.id, sandbox.answer);
  if (handed_over) return sandbox.id;
  (void)remove_sandbox(pool, sandbox.id);
  return Failure(handed_over.error());
}

}  // namespace mayfly::cli
