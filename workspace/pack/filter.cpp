#include "workspace/pack/filter.h"

#include <algorithm>
#include <span>

#include "lib/base/glob.h"
#include "lib/base/text.h"
#include "workspace/pack/credentials.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

GlobWalk walk(std::span<const std::string> parts, std::string_view path) {
  GlobWalk walked(parts, glob_fits_or_equals);
  for (const auto name : split(path, '/')) walked.step(name);
  return walked;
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

std::vector<Filter::Pattern> Filter::compile(const std::vector<std::string>& globs, const Mount& mount) {
  std::vector<Pattern> patterns;
  const auto add = [&](std::string_view glob, bool anchored) {
    Pattern pattern{.anchored = anchored, .names_git = glob.find(".git/") != std::string_view::npos};
    for (const auto part : split(glob, '/')) {
      if (!part.empty() && part != ".") pattern.parts.emplace_back(part);
    }
    if (!pattern.parts.empty()) patterns.push_back(std::move(pattern));
  };
  for (std::string_view glob : globs) {
    while (glob.ends_with('/')) glob.remove_suffix(1);
    add(glob, glob.find('/') != std::string_view::npos);
    if (const auto inside = path_under(glob, mount.guest)) add(*inside, true);
  }
  return patterns;
}

bool Filter::matches(const Pattern& pattern, std::string_view path) {
  if (!pattern.anchored) return glob_fits_or_equals(pattern.parts.front(), name_of(path));
  return walk(pattern.parts, path).is_match();
}

bool Filter::includes(std::string_view path) const {
  return std::any_of(include_.begin(), include_.end(), [&](const Pattern& p) { return matches(p, path); });
}

bool Filter::includes_from(std::string_view guarded, std::string_view path) const {
  for (; !path.empty() && path.size() >= guarded.size(); path = folder_of(path)) {
    if (includes(path)) return true;
  }
  return false;
}

bool Filter::includes_beneath(std::string_view folder) const {
  return std::any_of(include_.begin(), include_.end(), [&](const Pattern& pattern) {
    return pattern.anchored && walk(pattern.parts, folder).may_go_on();
  });
}

Verdict Filter::judge(Verdict folder, std::string_view path, bool is_folder) const {
  const std::string_view name = name_of(path);
  Verdict verdict = folder;
  verdict.in_git = folder.in_git || name == ".git";
  if (includes(path)) return {.included = true, .in_git = verdict.in_git};
  if (folder.reason != Reason::none) return verdict;
  // A pattern like "logs", or a branch named like a key, must not cut parts out of a repository.
  const auto excludes = [&](const Pattern& p) { return (!folder.in_git || p.names_git) && matches(p, path); };
  const std::string_view above = name_of(folder_of(path).empty() ? root_name_ : folder_of(path));
  if (std::any_of(exclude_.begin(), exclude_.end(), excludes)) {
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
