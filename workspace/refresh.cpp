// The part of Workspace that brings the host's later changes into the guest.
//
// The sources are packed again, so that the guest gets exactly what a new sandbox would. The new disk is
// never attached, since a process in the old mount would not see it. The agent writes the differences into
// the mount instead.

#include <nlohmann/json.hpp>

#include "lib/base/error_kind.h"
#include "lib/base/random.h"
#include "workspace/content.h"
#include "workspace/review/read_only_jobs.h"
#include "workspace/state.h"

namespace mayfly {
namespace {

using namespace workspace;

// A task that writes a file while its update is under way makes that attempt fail.
constexpr int max_attempts = 3;

// Another folder could have been at the source's path just while the new packing opened it.
bool is_same_source(const PackedMount& old, const PackedMount& fresh) {
  const auto was = status_beneath(old.root.get(), "");
  const auto now = status_beneath(fresh.root.get(), "");
  return was && now && was->st_ino == now->st_ino && was->st_dev == now->st_dev;
}

Failure moved_away(const Mount& mount) {
  return fail(ErrorKind::conflict, "cannot refresh from {}: it was renamed or removed", mount.host);
}

// A credential file that the task wrote is its own work, though a packing withholds it. So the guest keeps
// it, and while the source has just that version, the task may go on changing it.
void spare_tasks_own(PackedMount& fresh, const Progress& progress) {
  Versions own;
  std::erase_if(fresh.manifest.withheld, [&](const auto& entry) {
    const auto& [path, why] = entry;
    const auto written = progress.nodes.find(path);
    const auto brought = progress.brought.find(path);
    if ((why.reason != Reason::credential && why.reason != Reason::tokens) ||
        written == progress.nodes.end() || !written->second ||
        (brought != progress.brought.end() && brought->second && brought->second->same(*written->second)))
      return false;
    const bool is_unchanged =
        written->second->is_directory() || hash_file(fresh.root.get(), path) == written->second->sha256;
    if (why.in_part && !is_unchanged) return false;
    own.insert(*written);
    own.insert(progress.nodes.lower_bound(path + "/"),
               progress.nodes.lower_bound(path + "0"));  // '0' follows '/'
    return is_unchanged;
  });
  if (own.empty()) return;
  const Tree tree = Baseline(fresh.manifest, {.nodes = std::move(own)}).tree();
  fresh.manifest.nodes.assign(tree.begin(), tree.end());
}

// Write-back judges by what is withheld, which the host may have changed as well. Returns lines for stderr.
std::vector<std::string> adopt_guards(const PackedMount& packed, const PackedMount& fresh,
                                      MountRecord& record, BoundaryLog& log) {
  Manifest news{.withheld = fresh.manifest.withheld};
  std::erase_if(news.withheld,
                [&](const auto& entry) { return packed.manifest.withheld.contains(entry.first); });
  log_packed(log, packed.mount, news);
  ProtectedPaths paths = fresh.manifest.protected_paths;
  if (record.guards) paths.merge(record.guards->protected_paths);
  record.guards = {fresh.manifest.withheld, std::move(paths), fresh.has_git};
  return summarize_packed(packed.mount, news);
}

void add_to_report(RefreshReport& report, const Mount& mount, const Changes& changes) {
  for (const auto& [path, change] : changes) report.changed += is_delivered(change) ? 1 : 0;
  const auto conflicts = paths_in_conflict(mount, changes);
  if (conflicts.empty()) return;
  report.has_conflicts = true;
  report.notes.push_back("also changed by the task, whose version stays in the guest: " +
                         name_some(conflicts));
  const auto is_git = [](const auto& entry) { return !entry.second.goes_ahead() && entry.second.git_dir; };
  if (std::ranges::any_of(changes, is_git)) report.notes.emplace_back(reset_git_advice);
}

}  // namespace

Json RefreshReport::describe() const {
  return {{"refresh", has_conflicts ? "conflict" : "complete"}, {"changed", changed}, {"notes", notes}};
}

Result<RefreshReport> Workspace::refresh(const RefreshRequest& request, Transport& transport,
                                         BoundaryLog& log) {
  State& state = *state_;
  for (const PackedMount& packed : state.mounts) {
    if (!is_where_it_was(packed)) return moved_away(packed.mount);
  }
  const std::vector<Mount> mounts = state.planned_mounts();
  RefreshReport report{.notes = let_sources_settle(state.home, mounts)};
  TRY(state.finish_earlier_write_backs(report.notes));
  std::vector<PackedMount> fresh = TRY(pack_mounts(mounts, state.spec, state.home));

  ChangeStreams streams = TRY(state.take_changes(transport, {.includes_read_only = true}));
  std::vector<MountRecord> records = TRY(state.load_records(streams.history));
  for (std::size_t disk = 0; disk < mounts.size(); ++disk) {
    if (!is_same_source(state.mounts[disk], fresh[disk])) return moved_away(mounts[disk]);
    spare_tasks_own(fresh[disk], records[disk].in_source);
    append(report.notes, adopt_guards(state.mounts[disk], fresh[disk], records[disk], log));
    TRY(state.store_record(disk, records[disk]));
  }
  records = TRY(state.load_records(streams.history));

  // Returns a path that the task changed meanwhile, if it did. The record then stays as it is, and the next
  // attempt finds that both sides have whatever was brought.
  const auto attempt = [&](std::size_t disk) -> Result<std::string> {
    const Mount& mount = mounts[disk];
    MountRecord& record = records[disk];
    Job job = state.job_for(Job::Task::refresh, disk, record, Destination::source, streams);
    job.fresh_manifest = encode_manifest(fresh[disk].manifest);
    job.resets_git = request.resets_git;
    ReadOnlyJobs jobs = TRY(ReadOnlyJobs::create(state.home, state.sandbox_id));
    // It gets no source, so that a guest that took it over could not help itself to what is withheld.
    const JobReport planned =
        TRY(jobs.run(std::move(job), TRY(streams.open(disk)).get(), -1, fresh[disk].disk.get()));
    const Changes& changes = planned.changes;
    report.has_deferred |= planned.has_deferred;
    TRY(streams.check_disks());
    record.pending.clear();
    record.pending_id.clear();
    if (delivers_any(changes)) {
      record.pending = changes;
      record.pending_id = random_hex(8);
      TRY(state.store_record(disk, record));
      TRY(log_changes(log, LogEvent::file_in, mount, changes));
      UpdateReceipt receipt = TRY(transport.send_update(disk, record.pending_id, std::move(jobs).finish({})));
      if (!receipt.in_the_way.empty()) return receipt.in_the_way;
      state.lineage = receipt.history.lineage;
      record.catch_up(receipt.history, disk, state.review);
    } else {
      record.take_in(changes);
    }
    TRY(state.store_record(disk, record));
    log_not_brought(log, mount, changes);
    add_to_report(report, mount, changes);
    return "";
  };

  for (std::size_t disk = 0; disk < mounts.size(); ++disk) {
    Result<std::string> busy = attempt(disk);
    for (int count = 1; count < max_attempts && busy && !busy->empty(); ++count) {
      streams = TRY(state.take_changes(transport, {.includes_read_only = true}));
      state.lineage = streams.history.lineage;
      busy = attempt(disk);
    }
    if (busy && !busy->empty())
      busy = fail(ErrorKind::conflict, "the task keeps changing {:.200}", mounts[disk].guest_path(*busy));
    if (!busy) return in_context("cannot refresh " + mounts[disk].guest, busy.error());
  }
  return report;
}

}  // namespace mayfly
