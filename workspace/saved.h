// A sandbox's mounts as a checkpoint holds them, and as a remote client keeps those that it has sent.
//
// This is stored data. A change to the fields() of anything below, or of what it holds, is a new version of
// the format, with a reader for the old one. The samples in tests/fixtures show when one was missed.
#pragma once

#include "workspace/record.h"

namespace mayfly::workspace {

struct SavedMount {
  Mount mount;
  Manifest manifest;
  bool has_git = false;
  MountRecord record;

  void fields(auto& visit) { visit(mount, manifest, has_git, record); }
};

// A mount that a remote client has sent, as the server knows it.
struct SavedSentDisk {
  std::string guest_path;
  bool writable = false;
  bool single_file = false;
  std::string sha256;

  void fields(auto& visit) { visit(guest_path, writable, single_file, sha256); }
};

struct SavedWorkspace {
  std::string encode() const;
  static Result<SavedWorkspace> decode(std::string_view bytes);

  std::vector<SavedMount> mounts;
  ProtectedPaths protected_paths;
  std::string review;
  bool is_kept_from_source = false;  // it, or an ancestor, has a review folder
  std::vector<SavedSentDisk> sent;   // in place of mounts
  GuestHistory history;

  void fields(auto& visit) { visit(mounts, protected_paths, review, is_kept_from_source, sent, history); }
};

}  // namespace mayfly::workspace
