#include "sandbox/checkpoint/saver.h"

#include <sys/statvfs.h>

#include <nlohmann/json.hpp>

#include "lib/base/failpoint.h"
#include "rootfs/image_store.h"
#include "sandbox/checkpoint/description.h"
#include "sandbox/machine/vm_start.h"

namespace mayfly {
namespace {

using checkpoint::Checkpoint;
using checkpoint::Kind;

constexpr auto answer_timeout = std::chrono::minutes(1);

Result<> ask(Machine& machine, agent::Kind kind) {
  return agent::ask(TRY(reach_agent(machine)).get(), kind, {}, after(answer_timeout));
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
    for (const auto& name : contents.image.disk.files) TRY(draft.link_from(*base, name));
    return {};
  }
  const rootfs::ImageConfig& config = image.config;
  contents.image = {image.disk.map,    image.name, image.id,           config.env,
                    config.entrypoint, config.cmd, config.working_dir, config.user};
  for (const MountDisk& mount : mounts) {
    contents.mount_files.push_back(TRY(checkpoint::name_for("mount", mount.file.get())));
    TRY(store.import_file(draft, contents.mount_files.back(), mount.file.get()));
  }
  for (std::size_t at = 0; std::string & name : contents.image.disk.files) {
    name = "image-" + (name == rootfs::disk_file ? image.id : name);
    TRY(store.import_file(draft, name, image.disk.files[at++].get()));
  }
  return {};
}

}  // namespace

// Leaves the tasks frozen and the VM paused, whether or not it succeeds.
Result<checkpoint::Keys> Saver::capture(Checkpoint& draft, const checkpoint::ListCommands& list_commands) {
  const Mounts::Lock no_other_change = TRY(in_.mounts.lock());
  TRY(ask(in_.machine, agent::Kind::freeze));
  // A paused sandbox may never be resumed, so its changes must not depend on that.
  if (draft.record.kind == Kind::paused) {
    const WritebackReport report = in_.mounts.secure();
    if (report.obstacle != Obstacle::none) return report.refuse_to_end(in_.machine.id());
    for (const auto& note : report.notes) in_.notify(note);
    draft.record.delivery = report;
  }
  TRY(in_.machine.pause());
  draft.contents.workspace = TRY(in_.mounts.save());
  TRY(layers_.capture({in_.machine, in_.spec.limits.memory, in_.disks.scratch(), in_.spec.limits.disk},
                      draft));
  TRY(in_.disks.check());
  draft.contents.commands = list_commands();

  checkpoint::Keys keys = TRY(in_.network.save(draft.contents));
  for (const auto& entry : in_.spec.plain_secrets)
    keys.secrets[variable_name(entry)] = entry.substr(entry.find('=') + 1);
  return keys;
}

// A guest that cannot go on is ended, since its tasks would otherwise hang until its deadline.
Result<> Saver::go_on() {
  auto thawed = in_.machine.resume().and_then([this] { return ask(in_.machine, agent::Kind::thaw); });
  if (!thawed) in_.machine.kill();
  return thawed;
}

Result<checkpoint::Saved> Saver::write_checkpoint(const checkpoint::Store& store,
                                                  const std::shared_ptr<Checkpoint>& draft,
                                                  const checkpoint::ListCommands& list_commands) {
  draft->contents.agent_protocol = agent_protocol_;
  TRY(add_read_only_disks(*draft, store, layers_.base().get(), image_, in_.mounts.disks()));
  TRY(layers_.prepare({in_.machine, in_.spec.limits.memory, in_.disks.scratch(), in_.spec.limits.disk},
                      in_.home));

  const auto stopped_at = Clock::now();
  auto keys = capture(*draft, list_commands);
  const bool stays_still = draft->record.kind == Kind::paused && keys;
  if (!stays_still) TRY(go_on());
  const Duration stood_still = since(stopped_at);
  TRY(keys);

  const auto written =
      failpoint(owner_step).and_then([&] { return layers_.write_layers(*draft, store); }).and_then([&] {
        return store.publish(*draft);
      });
  if (!written && stays_still) TRY(go_on());
  TRY(written);
  layers_.advance(draft);
  return checkpoint::Saved{draft, std::move(*keys), stood_still};
}

Result<checkpoint::Saved> Saver::save(const checkpoint::Store& store, checkpoint::Record wanted,
                                      const checkpoint::ListCommands& list_commands) {
  const bool is_pause = wanted.kind == Kind::paused;
  auto draft = TRY(store.make_draft(std::move(wanted)));
  TRY(in_.machine.allow_extra_memory(in_.spec.limits.memory));
  auto saved = write_checkpoint(store, draft, list_commands);
  if (!saved)
    saved = in_context("cannot save the sandbox " + in_.machine.id(), judge_failure(saved.error(), *draft));
  const checkpoint::Record record = draft->record;
  // The cgroup's limit can come down only once the files that the VMM wrote are gone.
  draft.reset();
  (void)in_.machine.allow_extra_memory(0);
  if (!saved && is_pause) in_.mounts.go_on();
  if (!saved) return saved;

  if (is_pause) in_.mounts.mark_paused();
  in_.log.record(
      LogEvent::checkpoint,
      {{"checkpoint_id", record.id},
       {"kind", is_pause                    ? "pause"
                : record.kind == Kind::fork ? "fork"
                                            : "checkpoint"},
       {"name", is_pause || record.name.empty() ? Json() : Json(record.name)},
       {"expires",
        record.kind == Kind::fork ? Json() : Json(checkpoint::format_to_the_second(record.expires_ns))},
       {"own_bytes", record.own_bytes},
       {"stood_still_ms", saved->stood_still.count()}});
  return saved;
}

}  // namespace mayfly
