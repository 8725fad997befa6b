// The part of Workspace that writes the guest's changes back, or shows what a write-back would change.
#include <list>

#include "agent/mounts/known_files.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "workspace/review/patch_paths.h"
#include "workspace/review/read_only_jobs.h"
#include "workspace/state.h"

namespace mayfly {

using namespace workspace;

namespace {

// The files that the destination has from the guest already. Only the `most` largest are listed.
std::string list_known_files(const Mount& mount, const Progress& progress, Destination destination,
                             std::size_t most) {
  // The checks of a repository read these from the stream, since the source need not have them.
  const auto is_read_again = [&](std::string_view path) {
    return name_of(path) == "shallow" || name_of(path).starts_with("sharedindex.") ||
           (destination == Destination::review && path.find("objects/") != std::string_view::npos);
  };
  std::multimap<std::uint64_t, agent::KnownFile> by_size;
  for (const auto& [path, node] : progress.nodes) {
    if (!node || node->kind != Kind::file || is_read_again(path)) continue;
    by_size.emplace(node->size, agent::KnownFile::of(mount.single_file ? single_file_name : path, node->mode,
                                                     node->mtime, node->size, node->sha256));
    if (by_size.size() > most) by_size.erase(by_size.begin());
  }
  std::vector<agent::KnownFile> files;
  files.reserve(by_size.size());
  for (const auto& [size, file] : by_size) files.push_back(file);
  return agent::encode_known_files(std::move(files));
}

// A live workspace's job merges already.
void set_merging(Job& job, const SyncRequest& request, const std::string& sandbox,
                 const MountRecord& record) {
  if (request.merges && !job.merging) job.merging = {sandbox, record.bases};
  if (!job.merging) return;
  job.merging->may_defer = request.is_asked && !request.is_last && !request.is_last_chance;
  job.merging->defers_git = request.defers_git;
}

}  // namespace

StreamRequest Workspace::State::request_for(const std::vector<MountRecord>& current,
                                            Destination destination) const {
  StreamRequest request{.known = std::vector<std::string>(mounts.size()), .settled = UINT64_MAX};
  const auto writable =
      std::ranges::count_if(mounts, [](const PackedMount& one) { return one.mount.writable; });
  for (std::size_t disk = 0; disk < mounts.size(); ++disk) {
    if (!mounts[disk].mount.writable) continue;
    request.settled = std::min(request.settled, current[disk].settled_at);
    // While an update is pending, it is not known which versions the record will have.
    if (!current[disk].pending_id.empty()) continue;
    request.known[disk] = list_known_files(mounts[disk].mount, current[disk].progress_for(destination),
                                           destination, agent::max_known_files / writable);
  }
  return request;
}

Result<WritebackReport> Workspace::write_back(Transport& transport, BoundaryLog& log,
                                              const SyncRequest& request) {
  State& state = *state_;
  if (!state.has_writable()) return WritebackReport();
  const Destination destination = TRY(choose_destination(state.routing, request.is_asked));
  if (destination == Destination::nowhere) return WritebackReport{{.place = ChangesPlace::discarded}};
  if (request.merges && destination == Destination::review)
    return fail(ErrorKind::invalid,
                "its changes go to --changes-to, where there is nothing to merge them with");

  WritebackReport report;
  const Result<> is_in_turn = state.finish_earlier_write_backs(report.notes);
  if (!is_in_turn && !request.is_last_chance) {
    report.add({{Writeback::lost}, {is_in_turn.error().message}, Obstacle::no_room});
    return report;
  }
  const ChangeStreams streams = TRY(state.take_changes(
      transport, state.request_for(TRY(state.load_records({state.lineage})), destination)));
  std::vector<MountRecord> records = TRY(state.load_records(streams.history));

  const KeptFolders kept(state.home, state.sandbox_id);
  Allowance allowance{.max_bytes = state.spec.max_bytes};
  WithheldArrivals withheld;
  std::list<std::pair<std::size_t, Writer>> writers;
  const auto receive = [&](std::size_t disk) -> Result<> {
    const PackedMount& packed = state.mounts[disk];
    Job job = TRY(state.job_for(Job::Task::write_back, disk, records[disk], destination, streams));
    job.allowance = allowance;
    if (destination == Destination::source) set_merging(job, request, state.sandbox_id, records[disk]);
    job.has_siblings = std::ranges::count_if(state.disks, &MountDisk::writable) > 1;
    IntentFacts facts = new_intent_facts(packed.mount, state.sandbox_id, real_path(log.path()).value_or(""));
    facts.review = destination == Destination::kept ? kept.kept : state.review;
    facts.record = TRY(state.store_record(disk, records[disk]));
    facts.serial = job.uploads.empty() ? 0 : streams.history.serial;
    auto intent = TRY(IntentRecord::create(state.home, std::move(facts)));
    const Fd stream = TRY(streams.open(disk));
    writers.emplace_back(
        disk, Writer(std::move(intent), kept, {log, state.recorders[disk], records[disk], &packed.manifest}));
    if (auto receipt = writers.back().second.receive(std::move(job), stream.get(), packed.root.get(),
                                                     state.disks[disk].file.get())) {
      allowance = receipt->allowance;
      withheld.add(std::move(receipt->withheld));
    }
    return {};
  };
  // Every stream is taken first, so that the host's own work does not use up the deadline.
  for (std::size_t disk = 0; disk < state.disks.size(); ++disk) {
    if (!state.disks[disk].writable || records[disk].is_newer_than(streams.history)) continue;
    if (const auto received = receive(disk); !received)
      report.add(WritebackReport::of_failure("cannot write back to " + state.mounts[disk].mount.host,
                                             received.error()));
  }
  // Only now is it known that no disk failed while the guest read its files for the streams.
  const Result<> disks_held = streams.check_disks();

  // Another sandbox's write-back may have been killed meanwhile, and left a source half changed.
  std::uint64_t freed = 0;
  if (is_in_turn) append(report.notes, finish_abandoned_write_backs(state.home, freed));
  for (; !writers.empty(); writers.pop_front()) {
    auto& [disk, writer] = writers.front();
    Answer answer{.withheld = withheld};
    if (destination == Destination::source && !is_where_it_was(state.mounts[disk]))
      answer = {"it was renamed or removed while the task ran"};
    if (!is_in_turn) answer = {is_in_turn.error().message};
    if (!disks_held) answer = {disks_held.error().message, true};
    report.add(writer.finish(answer));
  }
  if (destination == Destination::kept && report.place == ChangesPlace::kept)
    report.notes.push_back("a copy does not change the source unasked, so " + how_to_apply(kept.kept));
  // New rules or a new index may have come back. What they no longer ignore must not wait, as the guest may
  // end.
  if (!request.is_repeat && report.outcome < Writeback::lost && state.has_stopped_ignoring(transport)) {
    SyncRequest again = request;
    again.is_repeat = true;
    WritebackReport more = TRY(write_back(transport, log, again));
    std::erase_if(more.notes, [&](const auto& note) { return std::ranges::count(report.notes, note) > 0; });
    report.add(more);
  }
  return report;
}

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

  const ChangeStreams streams = TRY(state.take_changes(transport, {}));
  const std::vector<MountRecord> records = TRY(state.load_records(streams.history));
  ReadOnlyJobs jobs = TRY(ReadOnlyJobs::create(state.home, state.sandbox_id));
  std::map<std::size_t, Changes> shown;
  for (std::size_t disk = 0; disk < mounts.size(); ++disk) {
    const Mount& mount = mounts[disk];
    auto chosen = paths.choose(mount, request.paths);
    if (!mount.writable || chosen.empty()) continue;
    if (!is_where_it_was(state.mounts[disk]))
      return fail(ErrorKind::conflict, "cannot compare with {}: it was renamed or removed", mount.host);
    Job job = TRY(state.job_for(Job::Task::diff, disk, records[disk], Destination::source, streams));
    job.only = std::move(chosen);
    job.patch_prefix = paths.prefix_for(mount);
    job.escapes = request.escapes;
    job.lists_only = request.lists_only;
    job.since_start = request.since_start;
    if (job.since_start) job.progress = {};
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
