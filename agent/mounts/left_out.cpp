#include "agent/mounts/left_out.h"

#include <algorithm>

#include "lib/base/glob.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/wire.h"

namespace mayfly::agent {
namespace {

GlobWalk walk(std::span<const std::string> parts, std::string_view path) {
  GlobWalk walked(parts, glob_fits_or_equals);
  for (const auto name : split(path, '/')) walked.step(name);
  return walked;
}

}  // namespace

void PathPatterns::add(std::string_view glob, bool anchored) {
  Pattern pattern{.anchored = anchored, .names_git = glob.find(".git/") != std::string_view::npos};
  for (const auto part : split(glob, '/')) {
    if (!part.empty() && part != ".") pattern.parts.emplace_back(part);
  }
  if (!pattern.parts.empty()) patterns_.push_back(std::move(pattern));
}

bool PathPatterns::match(std::string_view path, bool in_git) const {
  return std::ranges::any_of(patterns_, [&](const Pattern& pattern) {
    if (in_git && !pattern.names_git) return false;
    return pattern.anchored ? walk(pattern.parts, path).is_match()
                            : glob_fits_or_equals(pattern.parts.front(), path.substr(path.rfind('/') + 1));
  });
}

bool PathPatterns::lead_into(std::string_view folder) const {
  return std::ranges::any_of(patterns_, [&](const Pattern& pattern) {
    return pattern.anchored && walk(pattern.parts, folder).may_go_on();
  });
}

Result<LeftOut> LeftOut::decode(std::string_view encoded) {
  return encoded.empty() ? LeftOut() : wire::decode<LeftOut>(encoded);
}

std::string LeftOut::encode() const { return exclude.empty() && ignored.empty() ? "" : wire::encode(*this); }

void LeftOut::add_ignored(std::string_view path) { ignored.insert(stable_hash(path)); }

bool LeftOut::covers(std::string_view path, bool is_folder) const {
  if (exclude.empty() && ignored.empty()) return false;
  bool in_git = is_git_folder;
  bool is_excluded = false;
  std::string so_far;
  for (const auto name : split(path, '/')) {
    so_far += name;
    const bool holds_more = is_folder || so_far.size() < path.size();
    is_excluded = !include.match(so_far) && (is_excluded || exclude.match(so_far, in_git));
    if (is_excluded && !(holds_more && include.lead_into(so_far))) return true;
    in_git |= name == ".git";
    if (holds_more) so_far += '/';
    if (ignored.contains(stable_hash(so_far))) return true;
  }
  return false;
}

}  // namespace mayfly::agent
