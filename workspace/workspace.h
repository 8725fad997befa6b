// A sandbox's working set: host files packed into disks on the way in, and changes applied on the way out.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/locations.h"
#include "base/units.h"
#include "log/boundary_log.h"
#include "workspace/requests.h"

namespace mayfly {

inline constexpr std::size_t max_mounts = 8;
inline constexpr std::uint64_t default_workspace_cache_bytes = 10 * GiB;

struct MountSpec {
  std::string host;
  std::string guest;
  bool writable = false;
};

// HOST:GUEST[:ro|:rw]. HOST may be relative.
Result<MountSpec> parse_mount(std::string_view text);

struct WorkspaceSpec {
  std::vector<MountSpec> mounts;
  std::vector<std::string> exclude;
  std::vector<std::string> include;
  std::vector<std::string> protect;  // host paths that no change may come back to
  bool discard = false;
  std::string changes_to;
  std::uint64_t max_bytes = 2 * GiB;  // the most that one write-back may bring out, over all mounts
};

// An EROFS image in which everything belongs to root.
struct MountDisk {
  Fd file;
  std::string guest_path;
  bool writable = false;
  bool single_file = false;  // the root holds one entry, named "file"
  std::string sha256;        // only if a remote client has sent it
};

enum class Writeback { complete, conflict, lost };  // from best to worst

struct WritebackReport {
  Writeback outcome = Writeback::complete;
  std::vector<std::string> notes;  // lines for stderr, not yet escaped
  Error cause;                     // why nothing of a single mount was applied, if that is known
};

class Workspace {
 public:
  // Connects to the agent, which then streams the changes to this one of disks().
  using OpenStream = std::function<Result<Fd>(std::size_t disk)>;

  // Fails if a disk behind the guest has ever failed it, so that its files may be damaged.
  using CheckDisks = std::function<Result<>()>;

  // Finishes any interrupted write-back, checks the mounts, and packs those that the cache lacks.
  static Result<std::unique_ptr<Workspace>> prepare(const WorkspaceSpec& spec, const Home& home,
                                                    const std::string& sandbox_id);

  // For disks that a remote client has packed. That client writes back, so this workspace does not.
  static std::unique_ptr<Workspace> of_sent(std::vector<MountDisk> disks, const WorkspaceSpec& spec,
                                            const Home& home, const std::string& sandbox_id);
  bool is_sent() const;

  ~Workspace();

  // For a checkpoint: all but the disks. Not while a write-back runs.
  std::string save() const;

  struct Saved {
    std::string_view state;
    std::vector<Fd> disks;
    bool is_same_sandbox = false;  // it is resumed, and not copied
  };

  // In place of prepare(), for a guest that has the saved mounts already.
  static Result<std::unique_ptr<Workspace>> reopen(const WorkspaceSpec& spec, const Home& home,
                                                   const std::string& sandbox_id, Saved from);

  // With `by_reference` the log must be among those of the state folder: see log/log_manifests.h.
  void log_inputs(BoundaryLog& log, bool by_reference = false) const;

  // In the order to mount them: a folder comes before what is mounted inside it.
  const std::vector<MountDisk>& disks() const;

  // NAME=VALUE for the task. The caller's own variables should win over these.
  std::vector<std::string> environment() const;

  // What was withheld on the way in, as lines for stderr.
  std::vector<std::string> notes() const;

  // May be called again: each call applies what changed since the last. The deadline bounds the
  // streams. Opens none if nothing is writable or the changes are to be discarded.
  WritebackReport write_back(const OpenStream& open_stream, Deadline deadline, BoundaryLog& log,
                             const CheckDisks& check_disks = {});

  // The files that write_back() has from this disk already, for the guest to leave out of its next stream.
  // Only the largest are listed. No other reader of changes takes such a stream. Not while a write-back runs,
  // but for its OpenStream.
  std::string known_files(std::size_t disk, std::size_t lists_in_request = 1) const;

  // What write_back() would change, as a patch. It is logged, and nothing is changed. Not while a write-back
  // runs.
  Result<Spool> diff(const DiffRequest& request, const OpenStream& open_stream, Deadline deadline,
                     BoundaryLog& log);

  // Has the agent apply an update to this one of disks(). Returns a path at which the guest did not have what
  // the update expects, or else nothing.
  using SendUpdate = std::function<Result<std::string>(std::size_t disk, const Spool& update)>;

  // Brings what the host has changed into the guest, but not over what the task has changed. Every mount must
  // be able to stream its changes. Not while a write-back runs.
  Result<RefreshReport> refresh(const RefreshRequest& request, const OpenStream& open_stream,
                                const SendUpdate& send_update, const std::function<Deadline()>& next_deadline,
                                BoundaryLog& log);

  // A tar of what the guards let through, from a stream of all that is in the guest folder `request.path`.
  Result<Spool> make_archive(const ArchiveRequest& request, int stream, Deadline deadline,
                             BoundaryLog& log) const;

  // An update that adds a tar's entries to that folder, but for what a mount would withhold. It is logged.
  Result<Upload> take_archive(const ArchiveRequest& request, const NextBytes& next, BoundaryLog& log) const;

  // The guest was given this content for this path. Not while a write-back runs.
  void note_upload(const std::string& guest_path, const std::string& sha256);

  // The layers that confine mayfly-writeback; none if nothing will be written back.
  std::vector<std::string> confinement() const;

 private:
  struct State;
  explicit Workspace(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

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
  Fd lease;                        // to be held for as long as the emulated host runs
};

// Makes prepare()'s refusals, and creates missing writable folders.
Result<WorkspaceNeeds> workspace_needs(const WorkspaceSpec& spec, const Home& home);

// Shrinks the cache of packed mounts. Returns the bytes freed.
std::uint64_t trim_workspace_cache(const Home& home, std::uint64_t max_bytes);

// Finishes interrupted write-backs, and removes what was withheld longer ago than `max_age`. Adds to the
// bytes freed, and returns lines for stderr.
std::vector<std::string> clear_up_write_backs(const Home& home, Duration max_age, std::uint64_t& freed);

}  // namespace mayfly
