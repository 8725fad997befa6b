// The part of Workspace that brings the host's later changes into the guest.
//
// The sources are packed again, so that the guest gets exactly what a new sandbox would. The new disk is
// never attached, since a process in the old mount would not see it. The agent writes the differences into
// the mount instead.

#include "base/error_kind.h"
#include "workspace/errand.h"
#include "workspace/state.h"

namespace mayfly {
namespace {

using namespace workspace;

// A task that writes a file while its update is under way makes that attempt fail.
constexpr int max_attempts = 3;

// The path could have been given to another folder for just as long as it took to open it.
bool is_same_source(const PackedMount& old, const PackedMount& fresh) {
  const auto was = status_beneath(old.root.get(), "");
  const auto now = status_beneath(fresh.root.get(), "");
  return was && now && was->st_ino == now->st_ino && was->st_dev == now->st_dev;
}

Failure moved_away(const Mount& mount) {
  return fail(ErrorKind::conflict, "cannot refresh from {}: it was renamed or removed", mount.host);
}

// Write-back judges by what was withheld, which the host may have changed as well.
std::vector<std::string> adopt_guards(PackedMount& packed, const Manifest& fresh, BoundaryLog& log) {
  Manifest news{.withheld = fresh.withheld};
  std::erase_if(news.withheld,
                [&](const auto& entry) { return packed.manifest.withheld.contains(entry.first); });
  log_packed(log, packed.mount, news);
  packed.manifest.withheld = fresh.withheld;
  return summarize_packed(packed.mount, news);
}

void add_to_report(RefreshReport& report, const Mount& mount, const Changes& changes) {
  for (const auto& [path, change] : changes)
    report.changed += change.goes_ahead() && !change.incidental ? 1 : 0;
  const auto conflicts = paths_in_conflict(mount, changes);
  if (conflicts.empty()) return;
  report.has_conflicts = true;
  report.notes.push_back("also changed by the task, whose version stays in the guest: " +
                         name_some(conflicts));
  const auto is_git = [](const auto& entry) { return !entry.second.goes_ahead() && entry.second.git_dir; };
  if (std::ranges::any_of(changes, is_git))
    report.notes.emplace_back(
        "--reset-git gives the guest the host's HEAD, branches and index, and keeps the task's files");
}

}  // namespace

Result<RefreshReport> Workspace::refresh(const RefreshRequest& request, const OpenStream& open_stream,
                                         const SendUpdate& send_update,
                                         const std::function<Deadline()>& next_deadline, BoundaryLog& log) {
  State& state = *state_;
  for (const PackedMount& packed : state.mounts) {
    if (!is_where_it_was(packed)) return moved_away(packed.mount);
  }
  const std::vector<Mount> mounts = state.planned_mounts();
  RefreshReport report{.notes = let_sources_settle(state.home, mounts)};
  std::vector<PackedMount> fresh = TRY(pack_mounts(mounts, state.spec, state.home));

  // Returns a path that the task changed meanwhile, if it did. The progress then stays as it is, and the next
  // attempt finds that both sides have whatever was brought.
  const auto attempt = [&](std::size_t disk) -> Result<std::string> {
    const Mount& mount = mounts[disk];
    Job job = state.job_against_source(Job::Task::refresh, disk, next_deadline());
    job.fresh_manifest = encode_manifest(fresh[disk].manifest);
    job.resets_git = request.resets_git;
    Errand errand = TRY(Errand::create(state.home, state.sandbox_id));
    // It gets no source, so that a guest that took it over could not help itself to what is withheld.
    const Changes changes =
        TRY(errand.run(std::move(job), TRY(open_stream(disk)).get(), -1, fresh[disk].disk.get())).changes;
    const auto is_sent = [](const auto& entry) {
      return entry.second.goes_ahead() && !entry.second.incidental;
    };
    if (std::ranges::any_of(changes, is_sent)) {
      TRY(log_changes(log, "file_in", mount, changes));
      std::string busy = TRY(send_update(disk, std::move(errand).finish({})));
      if (!busy.empty()) return busy;
    }
    state.histories[disk].progress.take_in(changes);
    log_not_brought(log, mount, changes);
    add_to_report(report, mount, changes);
    return "";
  };

  for (std::size_t disk = 0; disk < mounts.size(); ++disk) {
    if (!is_same_source(state.mounts[disk], fresh[disk])) return moved_away(mounts[disk]);
    state.mounts[disk].has_git = fresh[disk].has_git;
    append(report.notes, adopt_guards(state.mounts[disk], fresh[disk].manifest, log));
    state.protected_paths.merge(fresh[disk].manifest.protected_paths);
    Result<std::string> busy = attempt(disk);
    for (int count = 1; count < max_attempts && busy && !busy->empty(); ++count) busy = attempt(disk);
    if (busy && !busy->empty())
      busy = fail(ErrorKind::conflict, "the task keeps changing {:.200}", mounts[disk].guest_path(*busy));
    if (!busy) return in_context("cannot refresh " + mounts[disk].guest, busy.error());
  }
  return report;
}

}  // namespace mayfly
