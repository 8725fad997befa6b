// The versions of git's own files that a guest gets, so that git works there as it does on the host.
#pragma once

#include <set>

#include "workspace/git/host_context.h"
#include "workspace/git/index_stat.h"

namespace mayfly::workspace {

// A git folder on the host → the paths of its work tree that the guest does not get as they are.
using MissingFiles = std::map<std::string, std::set<std::string, std::less<>>>;

void add_missing_files(const Manifest& manifest, MissingFiles& missing);

// A linked worktree or a submodule's checkout that is a mount of its own, and whose index is in another.
struct LinkedWorkTree {
  int root = -1;
  int disk = -1;
  Scan scan;
};

// All that shapes a mount's git files beside the mount's own content.
struct GitContext {
  const std::vector<Mount>& mounts;
  HostGitContext host;
  // From the mounts that were packed before this one, by the git folder on the host.
  MissingFiles missing;
  std::map<std::string, LinkedWorkTree> linked;
};

class GitView {
 public:
  // Without `own_files`, which is called at most once, an index keeps the host's times and inodes.
  using OwnFiles = std::function<PackedFiles()>;
  GitView(const Mount& mount, const GitContext& context, Manifest& manifest, OwnFiles own_files)
      : mount_(mount), context_(context), manifest_(manifest), make_own_files_(std::move(own_files)) {}

  void note_git_folder(const ScanEntry& entry);

  // Takes the host's content, and notes in `node` what write-back will need of it. `node` has the host's
  // time, which this may change. Indexes must come after everything else.
  std::string rewrite(const ScanEntry& entry, std::string content, Node& node);

 private:
  std::string rewrite_pointer(const ScanEntry& entry, std::string_view prefix, std::string content);
  std::string rewrite_config(const ScanEntry& entry, const std::string& content);
  std::string rewrite_index(const ScanEntry& entry, std::string content, Node& node);
  std::string host_folder(const ScanEntry& entry) const;
  std::optional<timespec> describe_files(GitIndex& index, const std::string& git_dir, timespec written);

  const Mount& mount_;
  const GitContext& context_;
  Manifest& manifest_;
  std::optional<MissingFiles> missing_;
  OwnFiles make_own_files_;
  std::optional<PackedFiles> own_files_;
};

}  // namespace mayfly::workspace
