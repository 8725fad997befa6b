#include "workspace/pack/filter.h"

#include "workspace/pack/credentials.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

agent::PathPatterns compile(const std::vector<std::string>& globs, const Mount& mount) {
  agent::PathPatterns patterns;
  for (std::string_view glob : globs) {
    while (glob.ends_with('/')) glob.remove_suffix(1);
    patterns.add(glob, glob.find('/') != std::string_view::npos);
    if (const auto inside = path_under(glob, mount.guest)) patterns.add(*inside, true);
  }
  return patterns;
}

}  // namespace

Filter::Filter(const Mount& mount, const std::vector<std::string>& exclude,
               const std::vector<std::string>& include)
    : include_(compile(include, mount)), root_name_(name_of(mount.root())) {
  std::vector<std::string> globs = exclude;
  for (const auto& glob : exclude) {
    if (const auto inside = path_under(glob, mount.host)) globs.push_back(fmt::format("./{}", *inside));
  }
  if (!mount.single_file) exclude_ = compile(globs, mount);
  root_ = {.included = mount.included, .in_git = mount.linked_git || root_name_ == ".git"};
}

bool Filter::includes(std::string_view path) const { return include_.match(path); }

bool Filter::includes_from(std::string_view guarded, std::string_view path) const {
  for (; !path.empty() && path.size() >= guarded.size(); path = folder_of(path)) {
    if (includes(path)) return true;
  }
  return false;
}

bool Filter::includes_beneath(std::string_view folder) const { return include_.lead_into(folder); }

Verdict Filter::judge(Verdict folder, std::string_view path, bool is_folder) const {
  const std::string_view name = name_of(path);
  Verdict verdict = folder;
  verdict.in_git = folder.in_git || name == ".git";
  if (includes(path)) return {.included = true, .in_git = verdict.in_git};
  if (folder.reason != Reason::none) return verdict;
  const std::string_view above = name_of(folder_of(path).empty() ? root_name_ : folder_of(path));
  // A pattern like "logs", or a branch named like a key, must not cut parts out of a repository.
  if (exclude_.match(path, folder.in_git)) {
    verdict.reason = Reason::excluded;
  } else if (!folder.included && (!folder.in_git || above == ".git") &&
             is_credential_name(above, name, is_folder)) {
    verdict.reason = Reason::credential;
  }
  return verdict;
}

Verdict Filter::judge_path(std::string_view path, bool is_folder) const {
  return path.empty() ? root_ : judge(judge_path(folder_of(path), true), path, is_folder);
}

}  // namespace mayfly::workspace
