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
// Live mounts leave such a file for later, and go on with the rest.
constexpr std::size_t max_files_in_use = 16;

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

// Live mounts try again and again. Returns whether any of the conflicts is new.
bool note_conflicts(LiveMount& mount, const HostVersion& version, const Changes& changes) {
  const std::set<std::string> known = mount.in_conflict;
  std::erase_if(mount.in_conflict,
                [&](const std::string& path) { return !version.only || is_covered(*version.only, path); });
  for (const auto& [path, change] : changes) {
    if (change.held == Reason::conflict) mount.in_conflict.insert(path);
  }
  return !std::ranges::includes(known, mount.in_conflict);
}

void add_to_report(RefreshReport& report, const Mount& mount, const Changes& changes, bool tells) {
  for (const auto& [path, change] : changes) report.changed += is_delivered(change) ? 1 : 0;
  const auto conflicts = paths_in_conflict(mount, changes);
  if (conflicts.empty()) return;
  report.has_conflicts = true;
  if (!tells) return;
  report.notes.push_back("also changed by the task, whose version stays in the guest: " +
                         name_some(conflicts));
  const auto is_git = [](const auto& entry) { return !entry.second.goes_ahead() && entry.second.git_dir; };
  if (std::ranges::any_of(changes, is_git)) report.notes.emplace_back(reset_git_advice);
}

}  // namespace

Json RefreshReport::describe() const {
  return {{"refresh", has_conflicts ? "conflict" : "complete"}, {"changed", changed}, {"notes", notes}};
}

Result<> Workspace::State::settle_for_refresh(std::vector<std::string>& lines) const {
  for (const PackedMount& packed : mounts) {
    if (!is_where_it_was(packed)) return moved_away(packed.mount);
  }
  append(lines, let_sources_settle(home, planned_mounts()));
  return finish_earlier_write_backs(lines);
}

Result<RefreshReport> Workspace::State::bring_in(std::map<std::size_t, HostVersion> versions,
                                                 const RefreshRequest& request, Transport& transport,
                                                 BoundaryLog& log) {
  RefreshReport report;
  StreamRequest asked = request_for(TRY(load_records({lineage})), Destination::source);
  asked.settled = 0;
  asked.includes_read_only = true;
  // A refresh of a git folder reads the guest's files there.
  for (const auto& [disk, version] : versions) {
    if (!version.only) asked.known[disk].clear();
  }
  // Only a round refreshes a part, and its write-back has just learnt what the guest should leave out.
  asked.left_out = left_out_lists();
  const bool knows_left_out = !ignoring.empty() && std::ranges::all_of(versions, [](const auto& one) {
    return one.second.only.has_value();
  });
  ChangeStreams streams =
      TRY(knows_left_out ? transport.take_changes(asked) : take_changes(transport, asked));
  std::vector<MountRecord> current = TRY(load_records(streams.history));
  for (auto& [disk, version] : versions) {
    if (!is_same_source(mounts[disk], version.packed)) return moved_away(mounts[disk].mount);
    spare_tasks_own(version.packed, current[disk].in_source);
    append(report.notes, adopt_guards(mounts[disk], version.packed, current[disk], log));
    TRY(store_record(disk, current[disk]));
  }
  current = TRY(load_records(streams.history));

  // Returns a path that the task changed meanwhile, if it did. The record then stays as it is, and the next
  // attempt finds that both sides have whatever was brought.
  const auto attempt = [&](std::size_t disk, const std::set<std::string>& in_use) -> Result<std::string> {
    const Mount& mount = mounts[disk].mount;
    const HostVersion& version = versions.at(disk);
    MountRecord& record = current[disk];
    Job job = TRY(job_for(Job::Task::refresh, disk, record, Destination::source, streams));
    const Manifest& fresh = version.packed.manifest;
    job.fresh_manifest =
        version.only ? encode_manifest(fresh)
                     : encode_manifest(TRY(split(disk))->files.subtract_from(fresh, job.outdated.emplace()));
    job.only = version.only;
    job.resets_git = request.resets_git;
    if (spec.live) job.in_use = in_use;
    ReadOnlyJobs jobs = TRY(ReadOnlyJobs::create(home, sandbox_id));
    // It gets no source, so that a guest that took it over could not help itself to what is withheld.
    const JobReport planned =
        TRY(jobs.run(std::move(job), TRY(streams.open(disk)).get(), -1, version.packed.disk.get()));
    const Changes& changes = planned.changes;
    TRY(streams.check_disks());
    record.pending.clear();
    record.pending_id.clear();
    if (delivers_any(changes)) {
      record.pending = changes;
      record.pending_id = random_hex(8);
      TRY(store_record(disk, record));
      TRY(log_changes(log, LogEvent::file_in, mount, changes));
      UpdateReceipt receipt = TRY(transport.send_update(disk, record.pending_id, std::move(jobs).finish({})));
      if (!receipt.in_the_way.empty()) return receipt.in_the_way;
      lineage = receipt.history.lineage;
      record.catch_up(receipt.history, disk, review);
    } else {
      record.take_in(changes);
    }
    TRY(store_record(disk, record));
    const auto round = live.mounts.find(disk);
    const bool is_news = round == live.mounts.end() || note_conflicts(round->second, version, changes);
    if (is_news) log_not_brought(log, mount, changes);
    add_to_report(report, mount, changes, request.tells_of_conflicts);
    report.has_deferred |= planned.has_deferred;
    return "";
  };
  for (const auto& [disk, version] : versions) {
    const Mount& mount = mounts[disk].mount;
    std::set<std::string> in_use;
    Result<std::string> busy = attempt(disk, in_use);
    for (int count = 1; count < max_attempts + std::ssize(in_use) && busy && !busy->empty(); ++count) {
      if (spec.live && in_use.size() < max_files_in_use) in_use.insert(*busy);
      asked.known[disk].clear();
      streams = TRY(take_changes(transport, asked));
      lineage = streams.history.lineage;
      busy = attempt(disk, in_use);
    }
    if (busy && !busy->empty())
      busy = fail(ErrorKind::conflict, "the task keeps changing {:.200}", mount.guest_path(*busy));
    if (!busy) return in_context("cannot refresh " + mount.guest, busy.error());
    report.has_deferred |= !in_use.empty();
  }
  return report;
}

Result<RefreshReport> Workspace::refresh(const RefreshRequest& request, Transport& transport,
                                         BoundaryLog& log) {
  State& state = *state_;
  std::vector<std::string> notes;
  TRY(state.settle_for_refresh(notes));
  std::vector<PackedMount> fresh = TRY(pack_mounts(state.planned_mounts(), state.spec, state.home));
  std::map<std::size_t, HostVersion> versions;
  for (PackedMount& packed : fresh) versions.emplace(versions.size(), HostVersion{std::move(packed)});
  RefreshReport report = TRY(state.bring_in(std::move(versions), request, transport, log));
  report.notes.insert(report.notes.begin(), notes.begin(), notes.end());
  return report;
}

}  // namespace mayfly
