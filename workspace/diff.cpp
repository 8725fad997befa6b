// The part of Workspace that shows what a write-back would change.

#include "base/error_kind.h"
#include "workspace/errand.h"
#include "workspace/patch_paths.h"
#include "workspace/state.h"

namespace mayfly {

using namespace workspace;

Result<Spool> Workspace::diff(const DiffRequest& request, Transport& transport, BoundaryLog& log) {
  State& state = *state_;
  const std::vector<Mount> mounts = state.planned_mounts();
  const PatchPaths paths(mounts);
  for (const auto& path : request.paths) {
    const auto has_it = [&](const Mount& mount) {
      return mount.writable && !paths.choose(mount, {path}).empty();
    };
    if (std::ranges::none_of(mounts, has_it))
      return with_field(fail(ErrorKind::invalid, "{} is not in a :rw mount", path), "path");
  }
  std::vector<std::string> notes = let_sources_settle(state.home, mounts);
  append(notes, paths.notes());
  if (state.spec.discard) notes.emplace_back("with --discard, none of this will be written back");

  TRY(state.finish_earlier_write_backs(notes));

  const ChangeStreams streams = TRY(transport.take_changes({}));
  const std::vector<MountRecord> records = TRY(state.load_records(streams.history));
  Errand errand = TRY(Errand::create(state.home, state.sandbox_id));
  std::map<std::size_t, Changes> shown;
  for (std::size_t disk = 0; disk < mounts.size(); ++disk) {
    const Mount& mount = mounts[disk];
    auto chosen = paths.choose(mount, request.paths);
    if (!mount.writable || chosen.empty()) continue;
    if (!is_where_it_was(state.mounts[disk]))
      return fail(ErrorKind::conflict, "cannot compare with {}: it was renamed or removed", mount.host);
    Job job = state.job_for(Job::Task::diff, disk, records[disk], Destination::source, streams);
    job.only = std::move(chosen);
    job.patch_prefix = paths.prefix_for(mount);
    job.escapes = request.escapes;
    const Fd stream = TRY(streams.open(disk));
    auto report =
        errand.run(std::move(job), stream.get(), state.mounts[disk].root.get(), state.disks[disk].file.get());
    if (!report) return in_context("cannot show the changes to " + mount.guest, report.error());
    append(notes, report->notes);
    shown[disk] = std::move(report->changes);
  }
  TRY(streams.check_disks());
  for (const auto& [disk, changes] : shown) TRY(log_changes(log, "file_shown", mounts[disk], changes));
  return std::move(errand).finish(std::move(notes));
}

}  // namespace mayfly
