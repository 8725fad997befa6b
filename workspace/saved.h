// A sandbox's mounts as a checkpoint holds them, and as a remote client keeps those that it has sent.
// These are stored records: see lib/store/formats.h.
#pragma once

#include "workspace/live/rounds.h"
#include "workspace/record.h"

namespace mayfly::workspace {

struct SavedMount {
  Mount mount;
  Manifest manifest;
  bool has_git = false;
  MountRecord record;

  MAYFLY_STORED("saved mount", mount, manifest, has_git, record)
};

// A mount that a remote client has sent, as the server knows it.
struct SavedSentDisk {
  std::string guest_path;
  bool writable = false;
  bool single_file = false;
  std::string sha256;
  std::string left_out;  // the last list that its client gave

  MAYFLY_STORED("sent disk", guest_path, writable, single_file, sha256, left_out)
};

// What the log has said that the guest read: see sandbox/mounts/read_log.h.
struct SavedReads {
  std::vector<std::string> files;  // by disk: a letter for each entry in its table of files
  std::set<std::string> unseen;    // guest paths that it may have read

  MAYFLY_STORED("reads", files, unseen)
};

struct SavedWorkspace {
  std::vector<SavedMount> mounts;
  ProtectedPaths protected_paths;
  std::string review;
  bool is_kept_from_source = false;  // it, or an ancestor, has a review folder
  std::vector<SavedSentDisk> sent;   // in place of mounts
  GuestHistory history;
  std::optional<SavedReads> reads;  // 0.2.0 recorded none

  MAYFLY_STORED("workspace", mounts, protected_paths, review, is_kept_from_source, sent, history, reads)
};

// The rest of what a remote client keeps: see cli/remote/sent_folder.h.
struct SentSettings {
  bool is_copy = false;
  bool discard = false;
  std::string changes_to;
  std::vector<std::string> protect;
  std::string log;                       // empty until the default one has a name
  std::optional<std::uint64_t> fetched;  // the serial of the changes of its last pause, once they are here

  bool live = false;
  RoundMemory rounds;

  MAYFLY_STORED("sent settings", is_copy, discard, changes_to, protect, log, fetched, live, rounds)
};

struct SentBase {
  std::string server;  // a hash of its address and our key; empty if that is unknown
  std::vector<std::string> exclude, include;
  std::uint64_t max_bytes = 0;
  SentSettings first;
  SavedWorkspace workspace;
  bool skip_ignored = false;

  MAYFLY_STORED("sent base", server, exclude, include, max_bytes, first, workspace, skip_ignored)
};

}  // namespace mayfly::workspace
