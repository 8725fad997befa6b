// What a Workspace knows, for the files that implement it.
#pragma once

#include <algorithm>

#include "workspace/pack/pack_cache.h"
#include "workspace/writer.h"

namespace mayfly {
namespace workspace {

void append(std::vector<std::string>& lines, const std::vector<std::string>& more);

// Waits for the write-backs to these sources, and finishes those that were interrupted, since a guest must
// not be given a source that is half changed. Returns lines for stderr.
std::vector<std::string> let_sources_settle(const Home& home, const std::vector<Mount>& mounts);

// Whether the source is still at its path. One that was moved gets no changes, since it may now be a backup.
bool is_where_it_was(const PackedMount& packed);

}  // namespace workspace

struct Workspace::State {
  State(WorkspaceSpec asked, Home folders, std::string id);

  bool has_writable() const { return std::ranges::any_of(disks, &MountDisk::writable); }
  std::vector<workspace::Mount> planned_mounts() const;

  // Fails if a write-back that has yet to advance a record cannot be finished. Adds lines for stderr.
  Result<> finish_earlier_write_backs(std::vector<std::string>& lines) const;
  // The records as they stand for a guest with this history, by disk. Their guards take effect.
  Result<std::vector<workspace::MountRecord>> load_records(const workspace::GuestHistory& history);
  // For the generation of the last load_records(). Returns the record's path.
  Result<std::string> store_record(std::size_t disk, const workspace::MountRecord& record) const;
  // A job that measures the guest against what this destination has.
  workspace::Job job_for(workspace::Job::Task task, std::size_t disk, const workspace::MountRecord& record,
                         workspace::Destination destination, const workspace::ChangeStreams& streams) const;

  // Takes the changes, less what is excluded or ignored. These are in workspace/left_out.cpp.
  Result<workspace::ChangeStreams> take_changes(workspace::Transport& transport,
                                                workspace::StreamRequest request);
  // Whether something that the last of those left out is no longer ignored.
  bool has_stopped_ignoring(workspace::Transport& transport);
  void learn_what_is_ignored(workspace::Transport& transport);
  // Returns whether the guest now has more names to give.
  bool learn_from(std::size_t disk, const std::string& names);
  Result<workspace::LeftBehind> find_ignored(std::size_t disk, const std::string& names);
  std::vector<std::string> left_out_lists() const;

  // What is known of a writable folder, with --skip-ignored.
  struct Ignoring {
    workspace::IgnoreContext context;
    workspace::LeftBehind paths;
    std::string names_digest, rules_digest;  // of what the paths were found from
  };

  const WorkspaceSpec spec;
  const Home home;
  const std::string sandbox_id;
  std::string review;  // if not empty, changes go here and the sources stay as they are
  workspace::Routing routing;
  workspace::ProtectedPaths protected_paths;
  std::vector<workspace::PackedMount> mounts;
  std::vector<MountDisk> disks;
  workspace::RecordStore records;

  std::vector<workspace::Generation> lineage;
  std::map<std::size_t, workspace::OutputRecorder> recorders;  // by disk
  std::map<std::size_t, Ignoring> ignoring;                    // by disk
  std::vector<std::string> notes;
};

}  // namespace mayfly
