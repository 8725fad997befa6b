// What a Workspace knows, for the files that implement it.
#pragma once

#include <algorithm>

#include "workspace/live/source_watch.h"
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

// A source, packed anew.
struct HostVersion {
  PackedMount packed;
  std::optional<std::set<std::string>> only;  // if it has only what is at or under these paths
};

struct LiveMount {
  explicit LiveMount(const PackedMount& packed) : watch(packed) {}

  SourceWatch watch;
  SourceWatch::Suspects suspects;     // what the next refresh must look at
  std::set<std::string> in_conflict;  // what refreshes could not bring
};

struct LiveState {
  std::map<std::size_t, LiveMount> mounts;  // by disk
  agent::Activity activity;                 // at the last round
  Deadline retry_at;                        // until then the timer's rounds only watch
};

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
  // It is made when it is first needed.
  Result<const workspace::SplitManifest*> split(std::size_t disk);
  // A job that measures the guest against what this destination has.
  Result<workspace::Job> job_for(workspace::Job::Task task, std::size_t disk,
                                 const workspace::MountRecord& record, workspace::Destination destination,
                                 const workspace::ChangeStreams& streams);
  // Asks for the changes that this destination does not have.
  workspace::StreamRequest request_for(const std::vector<workspace::MountRecord>& current,
                                       workspace::Destination destination) const;

  // The two halves of a refresh, between which the sources are packed. The first adds lines for stderr.
  Result<> settle_for_refresh(std::vector<std::string>& lines) const;
  Result<RefreshReport> bring_in(std::map<std::size_t, workspace::HostVersion> versions,
                                 const RefreshRequest& request, workspace::Transport& transport,
                                 BoundaryLog& log);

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
  std::map<std::size_t, workspace::SplitManifest> splits;  // by disk
  workspace::LiveState live;
  workspace::RecordStore records;

  std::vector<workspace::Generation> lineage;
  std::map<std::size_t, workspace::OutputRecorder> recorders;  // by disk
  std::map<std::size_t, Ignoring> ignoring;                    // by disk
  std::vector<std::string> notes;
};

}  // namespace mayfly
