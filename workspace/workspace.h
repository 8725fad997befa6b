// A sandbox's working set: host files packed into disks on the way in, and changes applied on the way out.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lib/base/fd.h"
#include "lib/base/locations.h"
#include "lib/base/units.h"
#include "lib/log/boundary_log.h"
#include "lib/policy/mounts.h"
#include "workspace/live/rounds.h"
#include "workspace/outcome.h"
#include "workspace/transport.h"

namespace mayfly {

inline constexpr std::size_t max_mounts = 8;
inline constexpr std::uint64_t default_workspace_cache_bytes = 10 * GiB;

// An EROFS image in which everything belongs to root.
struct MountDisk {
  Fd file;
  std::string guest_path;
  bool writable = false;
  bool single_file = false;  // the root holds one entry, named "file"
  std::string sha256;        // only if a remote client has sent it
  Fd entry;                  // likewise: keeps it in the blob store
};

namespace workspace {
struct SavedWorkspace;
}

struct SyncRequest {
  bool is_asked = true;  // by a sync, and not for a pause or an end
  // The guest is about to go, so its changes are kept even behind a write-back that cannot be finished.
  bool is_last_chance = false;
  bool merges = false;  // edits to different lines of a file, and work in one repository, are combined
  // Merging leaves what is in use for the next write-back, unless there may be none. There is none after a
  // pause or an end, nor after a sync with this set.
  bool is_last = false;
  bool defers_git = false;  // git was at work a moment ago, so every repository counts as in use
  bool is_repeat = false;   // it follows one at once, for what that has made git stop ignoring
};

// One thread at a time, but for make_archive() and take_archive().
class Workspace {
 public:
  // Finishes any interrupted write-back, checks the mounts, and packs those that the cache lacks.
  static Result<std::unique_ptr<Workspace>> prepare(const WorkspaceSpec& spec, const Home& home,
                                                    const std::string& sandbox_id);
  ~Workspace();

  // For a checkpoint, or a remote client's state: all but the disks.
  Result<> save(workspace::SavedWorkspace& saved);
  struct Origin {
    std::vector<Fd> disks;
    bool is_resumed = false;
    bool is_copy = false;  // it may be resumed too
    bool syncs_on_a_timer = false;
    // For a remote sandbox, whose records outlive this process and are not among what was saved.
    std::string records_folder;
    std::vector<workspace::Generation> lineage;
  };
  // In place of prepare(), for a guest that has the saved mounts already.
  static Result<std::unique_ptr<Workspace>> reopen(const WorkspaceSpec& spec, const Home& home,
                                                   const std::string& sandbox_id,
                                                   workspace::SavedWorkspace saved, Origin origin);

  // With `by_reference` the log must be among those of the state folder: see lib/log/log_manifests.h.
  void log_inputs(BoundaryLog& log, bool by_reference = false) const;

  // In the order to mount them: a folder comes before what is mounted inside it.
  const std::vector<MountDisk>& disks() const;
  // NAME=VALUE for the task. The caller's own variables should win over these.
  std::vector<std::string> environment() const;
  // What was withheld on the way in, as lines for stderr.
  std::vector<std::string> notes() const;

  // Each call delivers what has changed since the last. It asks for no changes if nothing is writable or they
  // are to be discarded. Fails only if the request is refused, or the transport gives no changes at all.
  Result<WritebackReport> write_back(workspace::Transport& transport, BoundaryLog& log,
                                     const SyncRequest& request = {});

  // For a sandbox's end. Logs what the last write-back left in the guest as excluded or ignored, and returns
  // lines for stderr.
  std::vector<std::string> name_left_behind(BoundaryLog& log);
  // By disk: what a server should leave out of the changes until a request says otherwise.
  std::vector<std::string> first_left_out() const;

  // What a write-back to the source would change, as a patch. It is logged, and nothing is changed.
  Result<Spool> diff(const DiffRequest& request, workspace::Transport& transport, BoundaryLog& log);

  // Brings what the host has changed into the guest, but not over what the task has changed. Every mount must
  // be able to stream its changes.
  Result<RefreshReport> refresh(const RefreshRequest& request, workspace::Transport& transport,
                                BoundaryLog& log);

  // One round of live mounts. Fails if the guest does not answer, or before a command if it cannot be given
  // the host's changes.
  Result<RoundReport> catch_up(workspace::Transport& transport, BoundaryLog& log, Occasion occasion,
                               RoundMemory& memory);

  // A tar of what the guards let through, from a stream of all that is in the guest folder `request.path`.
  Result<Spool> make_archive(const ArchiveRequest& request, int stream, Deadline deadline,
                             BoundaryLog& log) const;
  // An update that adds a tar's entries to that folder, but for what a mount would withhold. It is logged.
  Result<Upload> take_archive(const ArchiveRequest& request, const NextBytes& next, BoundaryLog& log) const;

  // The layers that confine mayfly-writeback; none if nothing will be written back.
  std::vector<std::string> confinement() const;

 private:
  struct State;
  class Round;
  explicit Workspace(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

namespace workspace {
// Returns the real path of --changes-to, which must be new or empty; or nothing if there is none.
Result<std::string> make_review_folder(const WorkspaceSpec& spec, const Home& home);
}  // namespace workspace

// This process's GIT_AUTHOR_NAME and the like, which overrule git's config on the host as in the guest.
std::vector<std::string> git_identity_variables();

struct HostPath {
  std::string path;
  bool writable = false;
};

// What an emulated host must be given, beside Home's folders, to prepare the same workspace.
struct WorkspaceNeeds {
  std::vector<HostPath> folders;
  std::vector<std::string> environment;
  std::vector<std::string> notes;  // for stderr
  // To be held for as long as the emulated host runs.
  Fd lease;
  std::shared_ptr<void> acl_keeper;
};

// Makes prepare()'s refusals, and creates missing writable folders.
Result<WorkspaceNeeds> workspace_needs(const WorkspaceSpec& spec, const Home& home);

// Shrinks the cache of packed mounts. Returns the bytes freed.
std::uint64_t trim_workspace_cache(const Home& home, std::uint64_t max_bytes);

// Finishes interrupted write-backs, and removes what was withheld longer ago than `max_age`. Adds to the
// bytes freed, and returns lines for stderr.
std::vector<std::string> clear_up_write_backs(const Home& home, Duration max_age, std::uint64_t& freed);

}  // namespace mayfly
