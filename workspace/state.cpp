#include "workspace/state.h"

#include <thread>

namespace mayfly {

using namespace workspace;

Workspace::State::State(WorkspaceSpec asked, Home folders, std::string id)
    : spec(std::move(asked)),
      home(std::move(folders)),
      sandbox_id(std::move(id)),
      routing{.discards = spec.discard, .has_review = !spec.changes_to.empty()},
      records(RecordStore::local(home, sandbox_id)),
      lineage{{sandbox_id}} {}

std::vector<Mount> Workspace::State::planned_mounts() const {
  std::vector<Mount> planned;
  planned.reserve(mounts.size());
  for (const auto& packed : mounts) planned.push_back(packed.mount);
  return planned;
}

Result<> Workspace::State::finish_earlier_write_backs(std::vector<std::string>& lines) const {
  using namespace std::chrono_literals;
  // A mayfly-writeback whose owner was killed goes on by itself for a while.
  const Deadline deadline = after(10min);
  for (bool has_waited = true; has_waited && Clock::now() < deadline;) {
    std::uint64_t freed = 0;
    has_waited = find_unfinished(home, sandbox_id) == Unfinished::under_way;
    if (!has_waited) append(lines, finish_abandoned_write_backs(home, freed));
    const Unfinished left = find_unfinished(home, sandbox_id);
    if (!has_waited && left == Unfinished::none) return {};
    has_waited |= left == Unfinished::under_way;
    if (has_waited) std::this_thread::sleep_for(5ms);
  }
  return Failure(Error{.message = "an earlier write-back of this sandbox is not finished",
                       .hint = "`mayfly gc` tries again, and says what is in the way"});
}

Result<std::vector<MountRecord>> Workspace::State::load_records(const GuestHistory& history) {
  lineage = history.lineage;
  std::vector<MountRecord> loaded;
  for (std::size_t disk = 0; disk < mounts.size(); ++disk) {
    MountRecord& record = loaded.emplace_back(TRY(records.load(lineage, disk)));
    record.catch_up(history, disk, review);
    if (!record.guards) continue;
    mounts[disk].manifest.withheld = record.guards->withheld;
    mounts[disk].has_git = record.guards->has_git;
    protected_paths.insert(record.guards->protected_paths.begin(), record.guards->protected_paths.end());
  }
  return loaded;
}

Result<std::string> Workspace::State::store_record(std::size_t disk, const MountRecord& record) const {
  return records.store(lineage.back(), disk, record);
}

Job Workspace::State::job_for(Job::Task task, std::size_t disk, const MountRecord& record,
                              Destination destination, const ChangeStreams& streams) const {
  return {.task = task,
          .mount = mounts[disk].mount,
          .exclude = spec.exclude,
          .include = spec.include,
          .manifest = encode_manifest(mounts[disk].manifest),
          .progress = record.progress_for(destination),
          .uploads = record.uploads_in(mounts[disk].mount, streams.history),
          .protected_paths = protected_paths,
          .allowance = {.max_bytes = spec.max_bytes},
          .stream_milliseconds = poll_timeout(std::min(streams.deadline, after(std::chrono::hours(24))))};
}

}  // namespace mayfly
