// What a sandbox's owner and mayfly-writeback say to each other.
//
//   owner                     mayfly-writeback
//   Job                 →     reads the stream
//                       ←     Receipt (not when it resumes)
//   Answer: any doubt   →     judges the changes, saves the Plan, and fills the journal
//                       ←     Changes that it is about to make
//   Answer: if logged   →     makes them, and keeps the rest aside
//                       ←     Report
//   Answer              →     removes the journal. The owner has advanced the mount's record by then
//
// A read-only job changes nothing outside its staging folder. It takes a Job, and answers with a JobReport.
#pragma once

#include "workspace/allowance.h"
#include "workspace/changes.h"
#include "workspace/git/ignore_context.h"

namespace mayfly::workspace {

// The descriptors that mayfly-writeback starts with. Its standard input is the socket to its owner.
inline constexpr int stream_fd = 3;
inline constexpr int source_fd = 4;
inline constexpr int disk_fd = 5;
inline constexpr int output_fd = 7;  // a read-only job's
inline constexpr int file_index_fd = 8;

// The folders that mayfly-writeback may change, beside the source. They all exist.
struct Folders {
  std::string staging;
  std::string review;    // if not empty, changes go here and the source stays as it is
  std::string kept;      // for changes that could not be applied
  std::string withheld;  // for those that the guards held back
  void fields(auto& visit) { visit(staging, review, kept, withheld); }
};

// The stream is of a folder that changes were put aside in, and not of a guest. The manifest is then that of
// the source as it is now, and the progress has what each change was made from, where that is known.
struct FromFolder {
  std::string deletions;    // the text of deleted.txt
  bool overwrites = false;  // outside git folders, whatever the source has now may be replaced
  void fields(auto& visit) { visit(deletions, overwrites); }
};

// For a job that combines the work of both sides.
struct Merging {
  std::string sandbox;  // names the refs for commits that have diverged
  Bases bases;
  bool may_defer = false;   // another write-back will follow, so what is in use can be left for that
  bool defers_git = false;  // every repository counts as in use
  void fields(auto& visit) { visit(sandbox, bases, may_defer, defers_git); }
};

struct Job {
  enum class Task : std::uint8_t {
    write_back,
    // These two take over from an interrupted job, and use only `mount`, `folders`, `journal` and
    // `provisional`.
    resume,
    sweep,
    // The read-only jobs, with what each reads and puts out.
    diff,          // a stream of changes → a patch
    refresh,       // a stream of changes, and the disk of `fresh_manifest` → an update for the guest
    find_ignored,  // a stream of names → nothing but the report's `left_behind`
    tar_whole,     // the source → a tar
    tar_filtered,  // the same, without the content of what a mount would withhold by its name
    untar,         // a tar → the folder `unpacked_name` in the staging folder
    untar_update,  // a tar → an update for the guest, without what a mount would withhold
  };
  bool is_read_only() const { return task >= Task::diff; }

  Task task = Task::write_back;
  Mount mount;
  Folders folders;
  std::string journal;  // the name of its own folder in the source, or in the review folder

  std::vector<std::string> exclude;
  std::vector<std::string> include;
  std::optional<IgnoreContext> ignoring;  // with --skip-ignored
  std::string manifest;                   // encoded; only its skeleton, if there is a file index
  int file_index = -1;                    // the table of workspace/file_index.h. It is passed as a descriptor
  Progress progress;
  Uploads uploads;
  ProtectedPaths protected_paths;
  Allowance allowance;
  std::int64_t stream_milliseconds = 0;

  std::optional<FromFolder> from_folder;
  std::optional<std::set<std::string>> only;  // leaves out the changes that are not at or under these paths
  std::set<std::string> provisional;          // in Folders::kept, for this write-back to replace
  bool has_siblings = false;                  // other mounts are written back with it
  bool keeps = true;                          // what is not applied; pointless if the caller still has it
  std::optional<Merging> merging;

  std::string patch_prefix;  // goes before each path
  bool escapes = false;      // text that is not safe to print is escaped, and not sent as a binary file
  bool lists_only = false;   // a diff names the files, and makes no patch
  bool since_start = false;  // a diff is from the disk, and not from the source
  std::string fresh_manifest;
  // With this, `fresh_manifest` lacks the files of `file_index` that the host still has as they are. These
  // are the others.
  std::optional<std::set<std::string>> outdated;
  bool resets_git = false;
  // For live mounts: the files that a refresh must leave alone, since the guest has them open for writing.
  std::optional<std::set<std::string>> in_use;
  void fields(auto& visit) {
    visit(task, mount, folders, journal, exclude, include, ignoring, manifest, progress, uploads,
          protected_paths, allowance, stream_milliseconds, from_folder, only, provisional, has_siblings,
          keeps, merging, lists_only, since_start, patch_prefix, escapes, fresh_manifest, outdated, in_use,
          resets_git);
  }
};

inline constexpr const char* unpacked_name = "unpacked";
inline constexpr const char* deletions_file = "deleted.txt";

// The files and symlinks that the guards hold back. Each may be one half of a rename, even from another
// mount.
struct WithheldArrivals {
  void add(WithheldArrivals other) {
    by_name.merge(other.by_name);
    by_hash.merge(other.by_hash);
  }

  std::map<std::string, Reason, std::less<>> by_name, by_hash;

  void fields(auto& visit) { visit(by_name, by_hash); }
};

struct Receipt {
  Allowance allowance;        // as the stream left it
  WithheldArrivals withheld;  // only for a job with siblings

  void fields(auto& visit) { visit(allowance, withheld); }
};

struct Answer {
  std::string objection;        // empty to go on
  bool doubts_content = false;  // the guest's files may be damaged
  WithheldArrivals withheld;    // from every mount's Receipt

  void fields(auto& visit) { visit(objection, doubts_content, withheld); }
};

// A commit that came back although it changes a guarded file, which a checkout would install.
struct GuardedInCommit {
  std::string path;    // in the guest
  std::string commit;  // its id, or "index" if the change is only staged
  Reason reason = Reason::none;
  MAYFLY_STORED("guarded in commit", path, commit, reason)
};

// An Error, as far as it may come from a process that a guest could have taken over.
struct Refusal {
  static Refusal of(const Error& error) { return {error.message, error.hint, error.kind}; }
  Error error() const;

  std::string message;  // empty if there is none
  std::string hint;
  ErrorKind kind{};
  void fields(auto& visit) { visit(message, hint, kind); }
};

// The top-most entries that stay in the guest, as `excluded` or `ignored`. A folder's path ends with a slash.
using LeftBehind = std::map<std::string, Reason>;
std::string with_folder_mark(std::string_view path, bool is_folder);
// The plain path, and whether it is a folder's.
std::pair<std::string_view, bool> split_folder_mark(std::string_view marked);

struct Report {
  Writeback outcome = Writeback::complete;
  std::vector<std::string> notes;
  Changes changes;  // as they ended
  std::vector<GuardedInCommit> committed;
  std::map<std::string, std::string, std::less<>> refused;
  bool kept = false;           // what was not applied is in Folders::kept
  bool kept_withheld = false;  // what was withheld is in Folders::withheld
  bool is_unfinished = false;  // the plan stays, for another attempt
  bool is_doubted = false;     // what is kept may be damaged
  Refusal failure;             // why nothing was applied, if so
  Obstacle obstacle = Obstacle::none;
  bool replaced_provisional = false;
  std::optional<LeftBehind> left_behind;  // if the stream was whole
  bool has_deferred = false;
  void fields(auto& visit) {
    visit(outcome, notes, changes, committed, refused, kept, kept_withheld, is_unfinished, is_doubted,
          failure, obstacle, replaced_provisional, left_behind, has_deferred);
  }
};

struct JobReport {
  Refusal failure;
  std::vector<std::string> notes;
  Changes changes;    // those that go ahead are in the patch or the refresh's update
  Manifest manifest;  // what a tar's update holds and withholds
  bool has_deferred = false;
  LeftBehind left_behind;
  void fields(auto& visit) { visit(failure, notes, changes, manifest, left_behind, has_deferred); }
};

// Whether changes that were decoded can be used without further checks.
bool is_sound(const Changes& changes);

// Each is a Job, a Receipt, an Answer, Changes, a Report or a JobReport.
template <typename Message>
Result<> send_message(int socket, const Message& message, Deadline deadline = no_deadline);
template <typename Message>
Result<Message> receive_message(int socket, Deadline deadline = no_deadline);

// Whether what is withheld for this reason is worth keeping.
bool is_kept_as_withheld(Reason reason);

// Whether the change goes ahead, and is more than incidental.
inline bool is_delivered(const Change& change) { return change.goes_ahead() && !change.incidental; }
bool delivers_any(const Changes& changes);

}  // namespace mayfly::workspace
