#include "workspace/path_guard.h"

#include <algorithm>

#include "lib/base/text.h"
#include "workspace/git/names.h"
#include "workspace/paths.h"
#include "workspace/self_running.h"

namespace mayfly::workspace {
namespace {

std::vector<std::string> folded_names(std::string_view path) {
  std::vector<std::string> names;
  for (const auto name : split(path, '/')) {
    if (!name.empty()) names.push_back(fold_name(name));
  }
  return names;
}

bool matches(std::string_view glob, std::string_view name) {
  const auto star = glob.find('*');
  if (star == std::string_view::npos) return glob == name;
  return name.size() + 1 >= glob.size() && name.starts_with(glob.substr(0, star)) &&
         name.ends_with(glob.substr(star + 1));
}

}  // namespace

PathGuard::PathGuard(const std::string& root, const ProtectedPaths& protected_paths)
    : root_(folded_names(root)) {
  for (const auto& [path, reason] : protected_paths) {
    if (path.starts_with('/')) {
      absolute_.emplace(folded_names(path), reason);
    } else {
      anywhere_.push_back({folded_names(path), reason});
    }
  }
  for (const auto path : self_running_files) anywhere_.push_back({folded_names(path), Reason::runs_unasked});
}

Ruling PathGuard::judge(std::string_view path, bool is_link, bool in_git) {
  Names names = root_;
  std::ranges::move(folded_names(path), std::back_inserter(names));
  if (names.empty()) return {};
  Match match = match_end(names, is_link, in_git);
  const Match above = match_folder({names.begin(), names.end() - 1}, in_git);
  if (above.reason != Reason::none) match = above;
  if (match.reason == Reason::none) return {};
  for (std::size_t count = names.size(); count > match.start + 1; --count) path = folder_of(path);
  return {match.reason, path};
}

PathGuard::Match PathGuard::match_folder(Names names, bool in_git) {
  if (!in_git && names == last_folder_.first) return last_folder_.second;
  Match outermost;
  for (Names above = names; !above.empty(); above.pop_back()) {
    // `git_program` does not cover a folder's content: a word of a command may be a folder's name by chance,
    // and a program is never a folder.
    const Match match = match_end(above, false, in_git);
    if (match.reason != Reason::none && match.reason != Reason::git_program) outermost = match;
  }
  if (!in_git) last_folder_ = {std::move(names), outermost};
  return outermost;
}

PathGuard::Match PathGuard::match_end(const Names& names, bool is_link, bool in_git) const {
  if (const auto next = absolute_.lower_bound(names); next != absolute_.end()) {
    const auto& [path, reason] = *next;
    const bool leads_there =
        path.size() >= names.size() && std::equal(names.begin(), names.end(), path.begin());
    if (leads_there && (is_link || path.size() == names.size())) return {reason, names.size() - 1};
  }
  if (in_git) return {};
  for (const auto& [globs, reason] : anywhere_) {
    for (std::size_t count = globs.size(); count > 0; count = is_link ? count - 1 : 0) {
      const auto length = static_cast<std::ptrdiff_t>(count);
      if (count <= names.size() &&
          std::equal(globs.begin(), globs.begin() + length, names.end() - length, matches))
        return {reason, names.size() - count};
    }
  }
  return {};
}

}  // namespace mayfly::workspace
