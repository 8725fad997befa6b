// What a Workspace knows, for the files that implement it.
#pragma once

#include <algorithm>

#include "workspace/pack/pack_cache.h"
#include "workspace/writer.h"

namespace mayfly {
namespace workspace {

// What a mount's write-backs remember from one to the next.
struct History {
  Progress progress;
  Uploads uploads;
  OutputRecorder recorder;
};

void append(std::vector<std::string>& lines, const std::vector<std::string>& more);

// Waits for the write-backs to these sources, and finishes those that were interrupted, since a guest must
// not be given a source that is half changed. Returns lines for stderr.
std::vector<std::string> let_sources_settle(const Home& home, const std::vector<Mount>& mounts);

// Empty if the changes are not for review.
Result<std::string> make_review_folder(const WorkspaceSpec& spec, const Home& home);

// Whether the source is still at its path. One that was moved gets no changes, since it may now be a backup.
bool is_where_it_was(const PackedMount& packed);

}  // namespace workspace

struct Workspace::State {
  bool writes_back() const {
    return !spec.discard && !mounts.empty() &&
           std::any_of(disks.begin(), disks.end(), std::mem_fn(&MountDisk::writable));
  }

  std::vector<workspace::Mount> planned_mounts() const {
    std::vector<workspace::Mount> planned;
    planned.reserve(mounts.size());
    for (const auto& packed : mounts) planned.push_back(packed.mount);
    return planned;
  }

  workspace::Job job_for(std::size_t disk, const workspace::Allowance& allowance, Deadline deadline) {
    const workspace::History& history = histories[disk];
    return {.mount = mounts[disk].mount,
            .exclude = spec.exclude,
            .include = spec.include,
            .manifest = workspace::encode_manifest(mounts[disk].manifest),
            .progress = history.progress,
            .uploads = history.uploads,
            .protected_paths = protected_paths,
            .allowance = allowance,
            .stream_milliseconds = poll_timeout(std::min(deadline, after(std::chrono::hours(24))))};
  }

  // The same for a job that compares the guest with the source. Changes that went to a review folder are not
  // in the source.
  workspace::Job job_against_source(workspace::Job::Task task, std::size_t disk, Deadline deadline) {
    workspace::Job job = job_for(disk, {.max_bytes = spec.max_bytes}, deadline);
    job.task = task;
    if (!review.empty()) job.progress = job.progress.without_write_backs();
    return job;
  }

  WorkspaceSpec spec;
  Home home;
  std::string sandbox_id;
  std::string review;  // if not empty, changes go here and the sources stay as they are
  workspace::ProtectedPaths protected_paths;
  std::vector<workspace::PackedMount> mounts;
  std::vector<MountDisk> disks;
  std::map<std::size_t, workspace::History> histories;  // by disk
  std::vector<std::string> notes;
};

}  // namespace mayfly
