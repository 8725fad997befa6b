// The part of Workspace that shows what a write-back would change.

#include "lib/base/error_kind.h"
#include "workspace/review/patch_paths.h"
#include "workspace/review/read_only_jobs.h"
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
  ReadOnlyJobs jobs = TRY(ReadOnlyJobs::create(state.home, state.sandbox_id));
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
        jobs.run(std::move(job), stream.get(), state.mounts[disk].root.get(), state.disks[disk].file.get());
    if (!report) return in_context("cannot show the changes to " + mount.guest, report.error());
    append(notes, report->notes);
    shown[disk] = std::move(report->changes);
  }
  TRY(streams.check_disks());
  for (const auto& [disk, changes] : shown)
    TRY(log_changes(log, LogEvent::file_shown, mounts[disk], changes));
  return std::move(jobs).finish(std::move(notes));
}

}  // namespace mayfly
