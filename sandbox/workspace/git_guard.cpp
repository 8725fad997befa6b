#include "sandbox/workspace/git_guard.h"

#include "base/text.h"

namespace mayfly::workspace {
namespace {

// FAT and NTFS ignore case and trailing dots and spaces, and have a short name for `.git`.
std::string fold(std::string_view name) {
  std::string folded = to_lower(name.substr(0, name.find_last_not_of(". ") + 1));
  return folded == "git~1" ? ".git" : folded;
}

bool is_mark(std::string_view name) { return name == "head" || name == "objects" || name == "refs"; }

// What git makes of an entry with this name directly in a git folder.
Reason reason_for(std::string_view name) {
  if (name == "hooks") return Reason::git_hook;
  if (name == "config" || name == "config.worktree") return Reason::git_config;
  return name == "commondir" || name == "gitdir" ? Reason::git_pointer : Reason::none;
}

}  // namespace

GitGuard::GitGuard(const Mount& mount, int root, const Baseline& baseline, const Received& received)
    : mount_(mount), root_(root), baseline_(baseline), received_(received) {
  for (const auto& [path, arrival] : received.present) {
    if (const auto name = fold(name_of(path)); is_mark(name)) marks_.insert(join_path(folder_of(path), name));
  }
}

// What an earlier write-back put aside for review is on the host too, though not in the source.
bool GitGuard::on_host(std::string_view folder, std::string_view name) const {
  const std::string path = join_path(folder, name);
  return baseline_.from_guest(path) || status_beneath(root_, path).has_value();
}

bool GitGuard::has(std::string_view folder, std::string_view name) const {
  return marks_.contains(join_path(folder, fold(name))) || on_host(folder, name);
}

bool GitGuard::is_git_dir(std::string_view folder) {
  if (const auto known = git_dirs_.find(folder); known != git_dirs_.end()) return known->second;
  const bool is_git = fold(name_of(folder.empty() ? mount_.root() : std::string(folder))) == ".git" ||
                      (has(folder, "HEAD") &&
                       (on_host(folder, "commondir") || (has(folder, "objects") && has(folder, "refs"))));
  return git_dirs_.emplace(folder, is_git).first->second;
}

std::optional<std::string> GitGuard::outermost(std::string_view path) {
  std::optional<std::string> found;
  if (fold(name_of(path)) == ".git") found = path;
  while (!path.empty()) {
    path = folder_of(path);
    if (is_git_dir(path)) found = path;
  }
  return found;
}

// One run could leave a harmless file named config, and the next turn its folder into a repository.
bool GitGuard::awakens_host_files(std::string_view path) {
  const auto folder = folder_of(path);
  if (!is_mark(fold(name_of(path))) || on_host(folder, name_of(path)) || !is_git_dir(folder)) return false;
  if (fold(name_of(folder.empty() ? mount_.root() : std::string(folder))) == ".git") return false;
  if (on_host(folder, "HEAD") && on_host(folder, "commondir")) return false;
  return on_host(folder, "config") || on_host(folder, "config.worktree") || on_host(folder, "hooks") ||
         on_host(folder, "commondir");
}

GitRuling GitGuard::judge(std::string_view path, const Change& change) {
  const std::string name = fold(name_of(path));
  const auto is_leaf = [](const std::optional<Node>& node) { return node && !node->is_directory(); };
  const bool leaf = is_leaf(change.before) || is_leaf(change.after);
  if (leaf && (name == ".git" || name == "commondir")) return {Reason::git_pointer, path};
  if (change.after && !change.before && awakens_host_files(path)) return {Reason::git_config, path};
  bool nearest = true;
  for (auto folder = path; !folder.empty();) {
    folder = folder_of(folder);
    if (!is_git_dir(folder)) continue;
    const GitRuling ruling = judge_inside(folder, path, change, std::exchange(nearest, false));
    if (ruling.reason != Reason::none) return ruling;
  }
  if (nearest || !change.after) return {};
  if (change.after->kind == Kind::symlink) return {Reason::git_pointer, path};
  // A killed git leaves these behind, and the host's git would stop at them.
  return leaf && name.ends_with(".lock") ? GitRuling{Reason::git_lock, path} : GitRuling{};
}

GitRuling GitGuard::judge_inside(std::string_view git_dir, std::string_view path, const Change& change,
                                 bool nearest) const {
  const auto names = split(*path_under(path, git_dir), '/');
  const auto through = [&](std::size_t i) {
    return path.substr(0, names[i].data() - path.data() + names[i].size());
  };
  const std::string first = fold(names.front());
  const bool is_folder =
      !change.changes_kind() && (change.after ? change.after : change.before)->is_directory();
  // The guest cannot see the host's other worktrees, so `git worktree prune` takes them for gone.
  if (first == "worktrees" && !change.after &&
      !received_.present.contains(through(std::min<std::size_t>(1, names.size() - 1)))) {
    return {Reason::git_worktree, through(0)};
  }
  // An empty hooks folder does no harm, and lets each hook in it be judged and logged by its own name.
  if (const Reason reason = reason_for(first); reason != Reason::none) {
    return is_folder && !change.before && first == "hooks" ? GitRuling{} : GitRuling{reason, through(0)};
  }
  if (is_folder) return {};
  if (first == "remotes" || first == "branches") return {Reason::git_config, through(0)};
  const std::string last = fold(names.back());
  if (first == "objects" && last.ends_with("alternates")) return {Reason::git_pointer, path};
  // These hold git folders, under names that may have slashes, and git fills in any that is incomplete.
  if (nearest && (first == "modules" || first == "worktrees")) {
    for (std::size_t i = 1; i < names.size(); ++i) {
      if (const Reason reason = reason_for(fold(names[i])); reason != Reason::none)
        return {reason, through(i)};
    }
  }
  return {};
}

}  // namespace mayfly::workspace
