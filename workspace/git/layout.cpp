#include "workspace/git/layout.h"

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

constexpr std::size_t max_git_pointer_bytes = 8192;

// Where a file that holds one path leads; empty if there is no such file.
std::string follow(const std::string& folder, const std::string& name) {
  const std::string text = read_host_file(join_path(folder, name), max_git_pointer_bytes);
  return trim(text).empty() ? "" : resolve_on_host(folder, trim(text));
}

bool has_type(const std::string& path, mode_t type) {
  Status status{};
  return ::stat(path.c_str(), &status) == 0 && (status.st_mode & S_IFMT) == type;
}

}  // namespace

std::string read_host_file(const std::string& path, std::size_t limit) {
  return has_type(path, S_IFREG) ? read_file(path, limit).value_or("") : "";
}

GitConfig read_git_config(const std::string& path) { return parse_git_config(read_host_file(path)); }

std::string_view git_pointer_target(std::string_view text) {
  constexpr std::string_view prefix = "gitdir: ";
  return text.starts_with(prefix) ? trim(text.substr(prefix.size())) : "";
}

std::string git_dir_of(const std::string& checkout) {
  const std::string path = join_path(checkout, ".git");
  if (has_type(path, S_IFDIR)) return resolve_on_host(checkout, ".git");
  const std::string pointer = read_host_file(path, max_git_pointer_bytes);
  return git_pointer_target(pointer).empty() ? "" : resolve_on_host(checkout, git_pointer_target(pointer));
}

std::string common_dir_of(const std::string& git_dir) {
  const std::string common = follow(git_dir, "commondir");
  return common.empty() ? git_dir : common;
}

std::string work_tree_of(const std::string& git_dir, const GitConfig& config) {
  if (const auto set = git_value(config, "core", "worktree"); !set.empty())
    return resolve_on_host(git_dir, set);
  return name_of(git_dir) == ".git" ? parent_path(git_dir) : git_dir;
}

std::optional<std::string> linked_repository(const std::string& checkout) {
  Status pointer{};
  if (::lstat((checkout + "/.git").c_str(), &pointer) != 0 || !S_ISREG(pointer.st_mode)) return std::nullopt;
  std::string git_dir = git_dir_of(checkout);
  if (git_dir.empty() || !exists(git_dir + "/HEAD")) return std::nullopt;
  if (std::string common = common_dir_of(git_dir); common != git_dir) {
    const bool belongs = parent_path(git_dir) == common + "/worktrees" && exists(common + "/HEAD") &&
                         follow(git_dir, "gitdir") == checkout + "/.git";
    return belongs ? std::optional(std::move(common)) : std::nullopt;
  }
  for (const char* file : {"/config", "/config.worktree"}) {
    const std::string worktree = git_value(read_git_config(git_dir + file), "core", "worktree");
    if (!worktree.empty() && resolve_on_host(git_dir, worktree) == checkout) return git_dir;
  }
  return std::nullopt;
}

}  // namespace mayfly::workspace
