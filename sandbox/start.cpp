#include "sandbox/start.h"

#include "lib/base/error_kind.h"
#include "lib/base/text.h"
#include "sandbox/checkpoint/restore.h"
#include "sandbox/checkpoint/saved_settings.h"
#include "sandbox/machine/vm_start.h"
#include "sandbox/task_request.h"

namespace mayfly {
namespace {

// The proxy comes first, so that it makes its keys while the mounts are packed and the VM starts.
Result<Sandbox::Parts> gather_parts(const Host& host, SandboxPlan& plan, const StartOptions& options) {
  const Spec& spec = plan.spec;
  const Shape shape = Shape::of(spec);
  auto egress = TRY(Egress::launch(spec.egress, host.install));
  auto warm = options.warm == nullptr || spec.cold ? std::nullopt : options.warm->take(plan.image, shape);
  LiveId id = warm ? LiveId{warm->ready.machine->id()} : TRY(LiveId::create(host.home));
  auto mounts = Mounts::prepare(spec, host.home, id.id);
  if (!mounts) {
    if (warm) options.warm->put_back(std::move(*warm));
    return Failure(mounts.error());
  }
  options.timings.mark("pack mounts");
  const StartRequest request{host, plan.image, shape, options.notify, options.timings};
  ReadyMachine vm = warm ? std::move(warm->ready)
                         : TRY((spec.cold ? boot_machine : restore_machine)(request, std::move(id)));
  if (vm.scratch && vm.scratch_size != spec.limits.disk)
    TRY(give_scratch_disk(vm, host.home, spec.limits.disk));
  return Sandbox::Parts{std::move(plan.spec),    std::move(vm),  std::move(*mounts),
                        std::move(plan.command), options.notify, std::move(egress)};
}

Result<Sandbox::Parts> gather_saved_parts(const Host& host, SandboxPlan& plan, const StartOptions& options) {
  const checkpoint::Checkpoint& origin = *plan.origin;
  Spec& spec = plan.spec;
  const EgressSpec saved{.deny_hosts = checkpoint::values_in(origin.record.policy, "deny_hosts")};
  if (!checkpoint::starts_from_setup(spec)) {
    for (const auto& denial : rules::lifted_denials(saved, spec.egress))
      options.notify(fmt::format("a rule of this copy lifts --deny-host {}", shell_quote(denial)));
  }
  spec.egress.proxy_state.placeholders = origin.contents.placeholders;
  spec.egress.proxy_state.addresses = origin.contents.addresses;
  // A guest that has lost all of its hosts still sends its lookups to the proxy, which also keeps its
  // secrets.
  auto egress = TRY(Egress::launch(spec.egress, host.install, origin.contents.has_network));
  LiveId id = TRY(checkpoint::take_id(origin, host.home));
  auto mounts = TRY(Mounts::reopen(spec, host.home, id.id, origin));
  const StartRequest request{host, plan.image, Shape::of(spec), options.notify, options.timings};
  ReadyMachine vm = TRY(checkpoint::load_machine(origin, request, std::move(id)));
  return Sandbox::Parts{std::move(spec), std::move(vm),     std::move(mounts), std::move(plan.command),
                        options.notify,  std::move(egress), plan.origin};
}

// The CLI obeys these settings and takes them out, so nothing would obey one that arrives here.
Result<> refuse_clients_settings(const Spec& spec) {
  if (!spec.secret_from.empty()) {
    return with_field(fail(ErrorKind::invalid,
                           "--secret-from is only for a sandbox that the CLI starts in a pool, with `mayfly "
                           "run`, `create`, `mcp`, `shell` or `agent`"),
                      "secret_from");
  }
  for (const char* key : {"setup", "setup_inputs", "setup_allow_hosts"}) {
    const Setting& setting = setting_for(key);
    if (setting.field.save(spec).empty()) continue;
    return with_field(
        fail(ErrorKind::invalid,
             "{} is only for a new sandbox of `mayfly run`, `create`, `mcp` or `shell` that has a set-up",
             setting.flag),
        key);
  }
  return {};
}

// A copy keeps the image and the agent that were saved. An ordinary sandbox must have the present ones.
Result<> check_up_to_date(const checkpoint::Checkpoint& setup, const Home& home, const Install& install) {
  const checkpoint::SavedImage& saved = setup.contents.image;
  const auto image = rootfs::open_image(home, install, saved.name);
  if (image && image->id == saved.id && setup.contents.agent_protocol == agent::protocol_version) return {};
  return with_field(fail(ErrorKind::conflict, "the image or Mayfly has changed since the set-up ran"),
                    "from");
}

}  // namespace

Result<SandboxPlan> SandboxPlan::make(Spec spec, const std::optional<std::vector<std::string>>& command,
                                      const Home& home, const Install& install,
                                      std::shared_ptr<const checkpoint::Checkpoint> origin) {
  TRY(refuse_clients_settings(spec));
  if (!origin && !spec.from.empty())
    origin = TRY(blame("from", checkpoint::Store(home).open(checkpoint::Kind::checkpoint, spec.from)));
  if (checkpoint::starts_from_setup(spec)) TRY(check_up_to_date(*origin, home, install));
  rootfs::Image image = TRY(origin ? checkpoint::open_image(*origin)
                                   : blame("image", rootfs::open_image(home, install, spec.image)));
  std::vector<std::string> argv;
  if (command) argv = TRY(blame("command", full_command(spec, image.config, *command)));
  return SandboxPlan{std::move(spec), std::move(image), std::move(argv), std::move(origin)};
}

Result<StartedSandbox> start_sandbox(const Host& host, SandboxPlan plan, const StartOptions& options) {
  const auto warnings = TRY(blame("cpus", check_enforceable(host, plan.spec)));
  for (const auto& warning : warnings) options.notify(warning);
  for (const auto& warning : warnings_about(plan.spec.egress)) options.notify(warning);
  Sandbox::Parts parts =
      TRY(plan.origin ? gather_saved_parts(host, plan, options) : gather_parts(host, plan, options));
  if (options.before_logging) TRY(options.before_logging());
  StartedSandbox started{TRY(Sandbox::create(host, plan.image, std::move(parts)))};
  started.sandbox->log().observe(options.observer);
  started.sandbox->ports().count_against(options.background);
  started.claimed = started.sandbox->claim(host, options.warns_of_room);
  options.timings.mark("claim");
  return started;
}

}  // namespace mayfly
