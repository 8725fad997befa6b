#include "writeback/git/guard.h"

#include <algorithm>

#include "lib/base/files.h"

namespace mayfly::writeback {
namespace {

// The names by which git recognises a folder as a repository.
bool is_mark(std::string_view folded) { return among(folded, "head objects refs"); }

bool takes_away(const Change& change) { return change.before && (!change.after || change.changes_kind()); }

// The path as far as the end of the name that starts at `start`.
std::string_view through_name(std::string_view path, std::size_t start) {
  return path.substr(0, path.find('/', start));
}

std::size_t start_of_inside(std::string_view folder) { return folder.empty() ? 0 : folder.size() + 1; }

Reason reason_to_stay(std::string_view inside, const Node& node) {
  const std::string_view first = through_name(inside, 0);
  // Git removes objects when it packs them. The host may need them for what the guest cannot see.
  if (among(first, "objects lfs")) return Reason::git_housekeeping;
  if (first == "config") return Reason::git_config;
  const GitName name = node.is_directory() && !among(first, "hooks info") ? classify_git_folder(inside)
                                                                          : classify_git_file(inside);
  return name.part == GitPart::refused ? name.reason : Reason::git_removal;
}

}  // namespace

GitGuard::GitGuard(const Mount& mount, int root, const Baseline& baseline, const Received& received)
    : mount_(mount), root_(root), baseline_(baseline), received_(received) {
  for (const auto& [path, arrival] : received.present) {
    if (const auto name = fold_name(name_of(path)); is_mark(name))
      marks_.insert(join_path(folder_of(path), name));
  }
}

// What an earlier write-back put aside for review counts as on the host, though it is not in the source.
bool GitGuard::on_host(std::string_view folder, std::string_view name) const {
  const std::string path = join_path(folder, name);
  return baseline_.from_guest(path) || status_beneath(root_, path).has_value();
}

bool GitGuard::has_host_files(std::string_view folder) const {
  const std::string prefix = folder.empty() ? "" : std::string(folder) + "/";
  for (auto it = received_.present.lower_bound(prefix);
       it != received_.present.end() && it->first.starts_with(prefix); ++it) {
    if (baseline_.from_guest(it->first)) return true;
  }
  const auto opened = open_beneath(root_, folder, O_PATH | O_DIRECTORY);
  if (!opened) return false;
  const auto names = list_directory(".", opened->get());
  return !names ||
         std::ranges::any_of(*names, [](const auto& name) { return !name.starts_with(journal_prefix); });
}

GitGuard::Folder GitGuard::examine(std::string_view folder) {
  if (const auto known = folders_.find(folder); known != folders_.end()) return known->second;
  const auto is_repository = [&](const auto& has) {
    return has("HEAD") && (on_host(folder, "commondir") || (has("objects") && has("refs")));
  };
  const auto host_has = [&](const char* name) { return on_host(folder, name); };
  const auto either_has = [&](const char* name) {
    return marks_.contains(join_path(folder, fold_name(name))) || host_has(name);
  };
  Folder kind = Folder::plain;
  if (fold_name(name_of(folder.empty() ? mount_.root() : std::string(folder))) == ".git") {
    kind = Folder::git;
  } else if (is_repository(either_has)) {
    // One run could leave a harmless file named config, and the next turn its folder into a repository.
    kind = is_repository(host_has) || !has_host_files(folder) ? Folder::git : Folder::must_stay_plain;
  }
  return folders_.emplace(folder, kind).first->second;
}

std::optional<GitPlace> GitGuard::locate(std::string_view path) {
  std::optional<GitPlace> place;
  for (std::string_view folder = path.substr(0, 0); folder != path;
       folder = through_name(path, start_of_inside(folder))) {
    const std::string_view inside = path.substr(start_of_inside(folder));
    if (!place) {
      if (examine(folder) == Folder::git) place = {folder, folder, folder, inside};
      continue;
    }
    const std::string_view below = folder.substr(start_of_inside(place->git_dir));
    if (below.starts_with("modules/") && examine(folder) == Folder::git) {
      place = {place->outermost, folder, folder, inside};
    } else if (folder_of(below) == "worktrees" && on_host(folder, "commondir")) {
      place = {place->outermost, place->common, folder, inside};
    }
  }
  return place;
}

Ruling GitGuard::judge(std::string_view path, const Change& change, const Changes& changes) {
  const auto place = locate(path);
  if (!place) return judge_outside(path, change);
  // Taking HEAD away removes the repository. Its objects are never removed and half a repository is of no
  // use, so all of it stays, unless this sandbox made it.
  const std::string head = join_path(place->git_dir, "HEAD");
  if (const auto found = changes.find(head); found != changes.end() && takes_away(found->second)) {
    if (baseline_.from_guest(head) && baseline_.from_guest(path) && !change.after) return {};
    return {place->git_dir == place->common ? Reason::git_removal : Reason::git_worktree, place->git_dir};
  }
  return {judge_inside(path, *place, change), through_name(path, start_of_inside(place->git_dir))};
}

Ruling GitGuard::judge_outside(std::string_view path, const Change& change) {
  const std::string name = fold_name(name_of(path));
  const auto is_leaf = [](const std::optional<Node>& node) { return node && !node->is_directory(); };
  // Either file could point the host's git at a folder with the guest's own config and hooks.
  if ((is_leaf(change.before) || is_leaf(change.after)) && among(name, ".git commondir"))
    return {Reason::git_pointer, path};
  if (takes_away(change) && change.before->is_directory() && !baseline_.from_guest(path) &&
      examine(path) == Folder::git) {
    return {Reason::git_removal, path};
  }
  if (change.after && is_mark(name) && examine(folder_of(path)) == Folder::must_stay_plain &&
      !on_host(folder_of(path), name_of(path))) {
    return {Reason::git_config, folder_of(path)};
  }
  return {};
}

Reason GitGuard::judge_inside(std::string_view path, const GitPlace& place, const Change& change) const {
  const bool is_own_folder =
      takes_away(change) && change.before->is_directory() && baseline_.from_guest(path);
  if (takes_away(change) && !may_remove_git_path(place.inside) && !(is_own_folder && !change.after))
    return reason_to_stay(place.inside, *change.before);
  if (!change.after) return Reason::none;
  // Through a symlink, the host's git would read or write a file of the guest's choosing.
  if (change.after->kind == Kind::symlink) return Reason::git_pointer;
  if (change.after->is_directory())
    return change.before && !change.changes_kind() ? Reason::none : classify_git_folder(place.inside).reason;
  const GitName name = classify_git_file(place.inside);
  // A linked worktree's git folder has none of these of its own.
  const bool is_shared =
      name.part == GitPart::config || among(through_name(place.inside, 0), "objects packed-refs");
  return is_shared && place.git_dir != place.common ? Reason::git_other : name.reason;
}

}  // namespace mayfly::writeback
