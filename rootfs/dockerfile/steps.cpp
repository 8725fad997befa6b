#include "rootfs/dockerfile/steps.h"

#include <unistd.h>

#include "lib/base/process.h"
#include "lib/base/sparse.h"
#include "lib/base/text.h"
#include "lib/base/wire.h"
#include "rootfs/import/commit.h"
#include "rootfs/import/unpacker.h"

namespace mayfly::rootfs::dockerfile {

void Steps::say(std::string_view line) const {
  if (!request_.quiet) (void)write_all(STDERR_FILENO, printable(line) + "\n");
}

Result<Disk> Steps::take(const Disk& base, const std::string& step,
                         const std::function<Result<Disk>()>& make) {
  auto disk = request_.no_cache ? std::nullopt : store_.disks().find(draft_, base, step);
  if (disk) {
    say("  cached");
  } else {
    disk = TRY(make());
    TRY(store_.disks().remember(base, step, *disk));
  }
  TRY(keep(*disk));
  return std::move(*disk);
}

Result<> Steps::keep(const Disk& disk) {
  made_.push_back(disk.id);
  if (!request_.only_images) return store_.keep_unfinished(request_.name, made_);
  return budget_.spend(TRY(size_of(disk.files.back().get())));
}

Result<Disk> Steps::run_in_sandbox(const Disk& base, const Run& run) const {
  const std::string saved = draft_.path() + "/changes";
  Command command{.argv = request_.runner, .fds = {-1, request_.quiet ? -1 : STDERR_FILENO, STDERR_FILENO}};
  Words& argv = command.argv;
  for (const auto& entry : run.env) argv.push_back("--image-env=" + entry);
  argv.insert(argv.end(), {"--save-root=" + saved, "--image=@" + base.id, "--entrypoint=", "--cold",
                           "--user=" + run.user, "--workdir=" + run.workdir, "--"});
  argv.insert(argv.end(), run.argv.begin(), run.argv.end());
  if (const int status = TRY(TRY(Process::spawn(command)).wait()); status != 0)
    return fail("RUN ended with status {}", status);
  const Fd changes = TRY(open_file(saved, O_RDONLY));
  return commit_layer(store_.disks(), draft_, base, read_pipe(changes.get()), options_);
}

Result<Disk> Steps::run(const Disk& base, const Run& run) {
  if (base.id.empty()) return fail("the stage has no files yet, so it has nothing to run");
  return take(base, "run " + wire::encode(run) + request_.policy, [&] { return run_in_sandbox(base, run); });
}

Result<Disk> Steps::copy(const Disk& base, std::span<const CopyStep> copies) {
  const Filler fill = [&](ErofsWriter& writer) -> Result<std::string> {
    Budget budget(options_.max_bytes);
    for (const CopyStep& one : copies) {
      if (const auto done = one.copy.apply(writer, budget); !done)
        return one.instruction != nullptr ? one.instruction->blame(done.error()) : Failure(done.error());
    }
    return "";
  };
  std::string step = "copy";
  for (const CopyStep& one : copies) step += " " + TRY(one.copy.digest());
  // Tenants share no steps, because a cache hit would tell one what another has copied.
  if (!request_.tenant.empty()) step += " for " + request_.tenant;
  return take(base, step, [&]() -> Result<Disk> {
    return TRY(add_layer(store_.disks(), draft_, base, fill, false)).disk;
  });
}

Result<std::optional<Disk>> Steps::unpack(const Blob& blob) {
  auto disk = TRY(Unpacker(store_.disks(), draft_, options_).unpack_if_tar(blob));
  if (disk && request_.only_images) TRY(budget_.spend(disk->map.size));
  return disk;
}

}  // namespace mayfly::rootfs::dockerfile
