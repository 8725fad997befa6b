// The part of Sandbox that saves it as a checkpoint, and that wakes a copy of one.
//
// The tasks are frozen before the VM is saved. So in a copy they stay still until the agent has given the
// guest its own randomness, clock and name.

#include <sys/statvfs.h>

#include <nlohmann/json.hpp>

#include "base/error_kind.h"
#include "base/failpoint.h"
#include "base/random.h"
#include "rootfs/image_store.h"
#include "sandbox/checkpoint/description.h"
#include "sandbox/sandbox.h"
#include "sandbox/vm_start.h"

namespace mayfly {
namespace {

using checkpoint::Checkpoint;
using checkpoint::Kind;

constexpr auto answer_timeout = std::chrono::minutes(1);

Result<> ask(Machine& machine, agent::Kind kind) {
  return agent::ask(TRY(reach_agent(machine)).get(), kind, {}, after(answer_timeout));
}

Failure refuse_plain_secrets(const Spec& spec) {
  return with_hint(
      with_field(fail(ErrorKind::conflict,
                      "the sandbox holds the real value of {}, which saving it would write to disk",
                      variable_name(spec.plain_secrets[0])),
                 "allow_plain_secrets"),
      "use --secret in place of --secret-plain, or insist with --allow-plain-secrets");
}

// The VMM tells of a full disk only in words, so the disk itself is asked.
Error judge_failure(Error error, const Checkpoint& draft) {
  struct statvfs disk {};
  if (::fstatvfs(draft.folder(), &disk) == 0 && disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < MiB)
    error.errnum = ENOSPC;
  if (error.errnum == ENOSPC) error.hint = "free some space in Mayfly's state folder; `mayfly gc` may help";
  return error;
}

// The image and the mounts' disks never change, so every checkpoint of one line has the same.
Result<> add_read_only_disks(Checkpoint& draft, const checkpoint::Store& store, const Checkpoint* base,
                             const rootfs::Image& image, const std::vector<MountDisk>& mounts) {
  checkpoint::Contents& contents = draft.contents;
  if (base != nullptr) {
    contents.image = base->contents.image;
    contents.mount_files = base->contents.mount_files;
    for (const auto& name : contents.mount_files) TRY(draft.link_from(*base, name));
    for (const auto& name : contents.image.disk.pieces) TRY(draft.link_from(*base, name));
    return {};
  }
  const rootfs::ImageConfig& config = image.config;
  contents.image = {image.disk.map,    image.name, image.id,           config.env,
                    config.entrypoint, config.cmd, config.working_dir, config.user};
  for (const MountDisk& mount : mounts) {
    contents.mount_files.push_back(TRY(checkpoint::name_for("mount", mount.file.get())));
    TRY(store.import_file(draft, contents.mount_files.back(), mount.file.get()));
  }
  for (std::size_t at = 0; std::string & name : contents.image.disk.pieces) {
    name = "image-" + (name == rootfs::disk_file ? image.id : name);
    TRY(store.import_file(draft, name, image.disk.files[at++].get()));
  }
  return {};
}

}  // namespace

checkpoint::Record Sandbox::make_record(const checkpoint::SaveRequest& request) {
  Spec now = spec_;
  now.egress = egress_rules();
  now.ports = ports_.list();
  const bool is_pause = request.kind == Kind::paused;
  now.limits.timeout =
      is_pause ? std::max(std::chrono::ceil<Duration>(deadline() - Clock::now()), Duration(1)) : timeout_;
  const std::int64_t created = unix_time_ns();
  return {.kind = request.kind,
          .id = random_hex(8),
          .name = is_pause ? spec_.name : request.name,
          .sandbox = id_,
          .tenant = spec_.tenant,
          .created_ns = created,
          .expires_ns = created + std::chrono::nanoseconds(request.ttl).count(),
          .state_since_ns = descent_.state_since_ns,
          .policy = checkpoint::policy_of(now, request.kind),
          .started_ns = created - std::chrono::nanoseconds(Clock::now() - started_).count(),
          .log = log_path(),
          .parent = descent_.parent,
          .resumed_by = request.resumed_by};
}

// The values of the secrets and the CA's key come back from the proxy, which alone has kept them.
Result<checkpoint::Keys> Sandbox::collect_keys(checkpoint::Contents& contents) {
  checkpoint::Keys keys{.upstream_proxy = spec_.egress.upstream_proxy};
  for (const auto& entry : spec_.plain_secrets)
    keys.secrets[variable_name(entry)] = entry.substr(entry.find('=') + 1);
  contents.trusted_roots = trusted_roots_;
  contents.has_network = egress_ != nullptr;
  if (!egress_) return keys;
  Egress::Bequest bequest = TRY(egress_->bequeath());
  keys.secrets.merge(bequest.secrets);
  keys.authority = std::move(bequest.heritage.authority);
  contents.placeholders = std::move(bequest.heritage.placeholders);
  contents.addresses = std::move(bequest.heritage.addresses);
  return keys;
}

// Leaves the tasks frozen and the VM paused, whether or not it succeeds.
Result<checkpoint::Keys> Sandbox::capture(Checkpoint& draft, const checkpoint::ListCommands& list_commands) {
  const Mounts::Lock no_other_change = TRY(mounts_->lock());
  TRY(ask(*machine_, agent::Kind::freeze));
  // A paused sandbox may never be resumed, so its changes must not depend on that.
  if (draft.record.kind == Kind::paused) {
    const WritebackReport report = mounts_->secure();
    if (report.obstacle != Obstacle::none) return report.refuse_to_end(id_);
    for (const auto& note : report.notes) notify_(note);
    draft.record.delivery = report;
  }
  draft.contents.workspace = TRY(mounts_->save());
  TRY(machine_->pause());
  TRY(lineage_.capture({*machine_, spec_.limits.memory, scratch_.get(), spec_.limits.disk}, draft));
  TRY(check_disks());
  draft.contents.commands = list_commands();

  return collect_keys(draft.contents);
}

// A guest that cannot go on is ended, since its tasks would otherwise hang until its deadline.
Result<> Sandbox::go_on() {
  auto thawed = machine_->resume().and_then([this] { return ask(*machine_, agent::Kind::thaw); });
  if (!thawed) machine_->kill();
  return thawed;
}

Result<checkpoint::Saved> Sandbox::write_checkpoint(const checkpoint::Store& store,
                                                    const std::shared_ptr<Checkpoint>& draft,
                                                    const checkpoint::ListCommands& list_commands) {
  draft->contents.agent_protocol = agent_protocol_;
  TRY(add_read_only_disks(*draft, store, lineage_.base().get(), image_, mounts_->disks()));
  TRY(lineage_.prepare({*machine_, spec_.limits.memory, scratch_.get(), spec_.limits.disk}, home_));

  const auto stopped_at = Clock::now();
  auto keys = capture(*draft, list_commands);
  const bool stays_still = draft->record.kind == Kind::paused && keys;
  if (!stays_still) TRY(go_on());
  const Duration stood_still = since(stopped_at);
  TRY(keys);

  const auto written =
      failpoint(owner_step).and_then([&] { return lineage_.write_layers(*draft, store); }).and_then([&] {
        return store.publish(*draft);
      });
  if (!written && stays_still) TRY(go_on());
  TRY(written);
  lineage_.advance(draft);
  return checkpoint::Saved{draft, std::move(*keys), stood_still};
}

Result<checkpoint::Saved> Sandbox::save(const checkpoint::Store& store,
                                        const checkpoint::SaveRequest& request,
                                        const checkpoint::ListCommands& list_commands) {
  if (!spec_.plain_secrets.empty() && !request.allows_plain_secrets) return refuse_plain_secrets(spec_);
  const std::lock_guard lock(update_mutex_);
  // Nothing may change in the guest between a pause's write-back and the VM's end.
  const bool is_pause = request.kind == Kind::paused;
  const Mounts::Lock no_other_change = is_pause ? TRY(mounts_->lock()) : Mounts::Lock();
  if (mounts_->is_paused()) return refuse_as_paused(id_);
  TRY(log_->status());
  auto draft = TRY(store.make_draft(make_record(request)));
  TRY(machine_->allow_extra_memory(spec_.limits.memory));
  auto saved = write_checkpoint(store, draft, list_commands);
  if (!saved) saved = in_context("cannot save the sandbox " + id_, judge_failure(saved.error(), *draft));
  const checkpoint::Record record = draft->record;
  // The cgroup's limit can come down only once the files that the VMM wrote are gone.
  draft.reset();
  (void)machine_->allow_extra_memory(0);
  if (!saved && is_pause) mounts_->go_on();
  if (!saved) return saved;

  if (is_pause) mounts_->mark_paused();
  log_->record(
      "checkpoint",
      {{"checkpoint_id", record.id},
       {"kind", is_pause                     ? "pause"
                : request.kind == Kind::fork ? "fork"
                                             : "checkpoint"},
       {"name", request.name.empty() ? Json() : Json(request.name)},
       {"expires", request.kind == Kind::fork ? Json() : Json(checkpoint::format_time(record.expires_ns))},
       {"own_bytes", record.own_bytes},
       {"stood_still_ms", saved->stood_still.count()}});
  return saved;
}

void Sandbox::descend_from(std::shared_ptr<const Checkpoint> origin) {
  const checkpoint::Record& record = origin->record;
  descent_ = {record.kind == Kind::paused ? record.parent : record.sandbox, record.id, record.state_since_ns};
  agent_protocol_ = origin->contents.agent_protocol;
  trusted_roots_ = origin->contents.trusted_roots;
  lineage_ = checkpoint::Lineage(std::move(origin));
}

// Lets a loaded VM run, and returns a connection for its `renew`.
Result<Fd> Sandbox::wake(const agent::Network& network) {
  const checkpoint::Contents& saved = lineage_.base()->contents;
  TRY(machine_->resume());
  if (egress_ && (!saved.has_network || network.ca_certificate != saved.trusted_roots))
    TRY(announce_network(TRY(reach_agent(*machine_)).get(), agent::Kind::set_network,
                         agent::encode(network)));
  return reach_agent(*machine_);
}

Result<std::shared_ptr<Execution>> Sandbox::adopt(const checkpoint::SavedCommand& command,
                                                  const std::string& id) {
  TRY(record_exec_start(*log_, {id, command.command, command.user, command.workdir, {}, true, ""}));
  const Deadline deadline = command.time_left_ms ? after(Duration(*command.time_left_ms)) : no_deadline;
  return Execution::adopt(TRY(open_request(agent::Kind::adopt, command.id, after(answer_timeout))), id,
                          command.command, command.pid, deadline);
}

}  // namespace mayfly
