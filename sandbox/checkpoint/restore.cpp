#include "sandbox/checkpoint/restore.h"

#include "agent/protocol.h"
#include "lib/base/error_kind.h"
#include "sandbox/machine/scratch.h"
#include "sandbox/machine/vm_start.h"

namespace mayfly::checkpoint {

Failure unusable(const Checkpoint& checkpoint, const Error& cause) {
  const Record& record = checkpoint.record;
  const std::string& id = record.kind == Kind::paused ? record.sandbox : record.id;
  Failure failure =
      in_context("cannot use " + title_of(record.kind, record.name.empty() ? id : record.name), cause);
  if (record.kind != Kind::checkpoint || is_shortage(cause)) return failure;
  // The API gives a field only with a fault of the request's.
  failure.value().kind = ErrorKind::invalid;
  return with_field(failure, "from");
}

Result<rootfs::Image> open_image(const Checkpoint& checkpoint) {
  const SavedImage& saved = checkpoint.contents.image;
  rootfs::Disk disk = TRY(rootfs::Disk::open(saved.id, saved.disk, checkpoint.folder()));
  return rootfs::Image{saved.name,
                       saved.id,
                       std::move(disk),
                       {saved.env, saved.entrypoint, saved.cmd, saved.working_dir, saved.user}};
}

Result<LiveId> take_id(const Checkpoint& checkpoint, const Home& home) {
  const Record& record = checkpoint.record;
  return record.kind == Kind::paused ? LiveId::take(home, record.sandbox) : LiveId::create(home);
}

Result<ReadyMachine> load_machine(const Checkpoint& checkpoint, const StartRequest& request, LiveId id) {
  const Contents& contents = checkpoint.contents;
  if (contents.agent_protocol > agent::protocol_version) {
    return unusable(
        checkpoint,
        fail(ErrorKind::invalid,
             "it is newer than this Mayfly: its agent speaks version {}, and the latest known is {}",
             contents.agent_protocol, agent::protocol_version)
            .value());
  }
  auto machine = TRY(launch(request, std::move(id)));
  const Fd state = TRY(open_at(checkpoint.folder(), state_file, O_RDONLY));
  const std::vector<Fd> layers = TRY(open_layers(checkpoint.folder(), contents.memory));
  const auto loaded =
      machine->load({state.get(), {contents.memory.extents, layers}, contents.prefetch, request.image.disk});
  if (!loaded) return unusable(checkpoint, loaded.error());
  request.timings.mark("jail and restore");
  return ReadyMachine{std::move(machine), Fd(), "checkpoint"};
}

Result<Fd> attach_scratch_disk(const Checkpoint& checkpoint, Machine& machine, const Home& home,
                               std::uint64_t size) {
  const Layers& disk = checkpoint.contents.disk;
  const std::vector<Fd> layers = TRY(open_layers(checkpoint.folder(), disk));
  Fd scratch = TRY(make_empty_disk(home, size));
  TRY(machine.fill_drive("scratch", scratch.get(), {disk.extents, layers}));
  return scratch;
}

}  // namespace mayfly::checkpoint
