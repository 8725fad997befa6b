// From what the caller asked for to the mounts that a sandbox gets, or the reason why it cannot.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/wire.h"
#include "workspace/workspace.h"

namespace mayfly::workspace {

// The name of a single file on its disk.
inline constexpr std::string_view single_file_name = "file";

// Where a guest has the repositories of linked worktrees and submodules.
inline constexpr std::string_view linked_git_folder = "/.mayfly-git";

// Write-back's own folder in a mount, while it lasts.
inline constexpr std::string_view journal_prefix = ".mayfly-writeback-";

struct MountPoint {
  std::string path;
  bool is_file = false;
  MAYFLY_STORED("mount point", path, is_file)
};

struct Mount {
  // The host folder that relative paths start from. A single file's path is its name.
  std::string root() const;
  std::string guest_path(std::string_view path) const;

  std::string host;  // absolute, with no symlinks
  std::string guest;
  bool writable = false;
  bool single_file = false;
  bool included = false;           // --include names it, so credentials in it may enter
  bool linked_git = false;         // the repository of another mount's linked worktree or submodule
  std::vector<MountPoint> nested;  // where other mounts go inside it
  std::vector<std::string> state;  // Mayfly's own folders inside it
  MAYFLY_STORED("mount", host, guest, writable, single_file, included, linked_git, nested, state)
};

// In the order to mount them. Creates missing writable folders, once everything else is in order.
Result<std::vector<Mount>> plan_mounts(const WorkspaceSpec& spec, const Home& home);

// Where the guest sees this host path, if it does.
std::optional<std::string> guest_path_of(const std::vector<Mount>& mounts, std::string_view host_path);

}  // namespace mayfly::workspace
