// Changes to a mount, and the tree that they are measured against.
#pragma once

#include <optional>
#include <set>

#include "lib/base/units.h"
#include "workspace/manifest.h"
#include "workspace/mounts.h"
#include "workspace/paths.h"

namespace mayfly::workspace {

struct Change {
  bool goes_ahead() const { return held == Reason::none; }
  bool changes_kind() const { return before && after && before->kind != after->kind; }
  // What host and guest agree on once it is made.
  const std::optional<Node>& agreed() const { return is_merged ? in_guest : after; }
  bool is_only_time() const { return before && after && before->same_but_for_time(*after); }

  // Only a folder's time moved, or a file is here only to be linked with another. The log omits these.
  bool incidental = false;
  std::optional<Node> before;
  std::optional<Node> after;
  std::string content;  // in the staging folder

  Reason held = Reason::none;
  bool held_with_folder = false;
  bool made_plain = false;             // a git config of which only part may pass
  std::optional<std::string> git_dir;  // the outermost one that it is in
  std::optional<Status> on_host;       // when it was checked for conflict
  bool applied = false;                // the host has it already, as after a write-back that was interrupted

  // A merge has made `after` from the guest's version and from what is `on_host`. The record takes the
  // guest's version, so that the next refresh finds that only the host differs, and brings the result in.
  bool is_merged = false;
  std::optional<Node> in_guest;
  std::string base;  // the content of agreed(), if a later merge may need it

  MAYFLY_STORED("change", incidental, before, after, content, held, held_with_folder, made_plain, git_dir,
                applied, on_host, is_merged, in_guest, base)
};

// By relative path: the content of agreed versions that are not on the mount's disk. A merge starts from it.
using Bases = std::map<std::string, std::string, std::less<>>;
inline constexpr std::size_t max_merged_file_bytes = MiB;
inline constexpr std::size_t max_bases_bytes = 4 * MiB;

// By relative path, so a folder comes before what is in it.
using Changes = std::map<std::string, Change, std::less<>>;

// By relative path. A node is empty where there is no entry.
using Versions = std::map<std::string, std::optional<Node>, std::less<>>;

// What a sandbox's earlier write-backs and refreshes have changed in a mount since its disk was packed.
struct Progress {
  // Each records the changes that went ahead: those of a write-back, and those of a refresh.
  void advance(const Changes& changes);
  void take_in(const Changes& changes);

  Versions nodes;
  std::set<std::string, std::less<>> created;  // by a write-back
  Versions brought;                            // by a refresh
  MAYFLY_STORED("progress", nodes, created, brought)
};

// Files that were uploaded into a mount: each a path and the hash of its content.
using Uploads = std::set<std::pair<std::string, std::string>>;

// The tree that host and guest last agreed on: the packed disk, plus the progress since.
class Baseline {
 public:
  explicit Baseline(const Manifest& manifest, const Progress& progress = {});

  const Node* find(std::string_view path) const;
  const Tree& tree() const { return tree_; }

  // Whether a write-back created it.
  bool from_guest(std::string_view path) const { return created_.contains(path); }

  // The paths of the tree that the mount's disk lacks.
  const std::set<std::string, std::less<>>& off_disk() const { return off_disk_; }

 private:
  Tree tree_;
  std::set<std::string, std::less<>> created_;
  std::set<std::string, std::less<>> off_disk_;
};

}  // namespace mayfly::workspace
