#include "writeback/git/merge_refs.h"

#include <algorithm>

#include "lib/base/text.h"
#include "workspace/git/names.h"

namespace mayfly::writeback {
namespace {

Result<bool> is_ancestor(ScratchRepository& scratch, const std::string& older, const std::string& newer) {
  return TRY(scratch.git({"merge-base", "--is-ancestor", older, newer})).ok;
}

// The author, the date and the subject of each commit that only `tip` leads to. A rebase or a cherry-pick
// keeps these, even where it has to change the patch.
Result<std::multiset<std::string>> describe_own_commits(ScratchRepository& scratch, const std::string& tip,
                                                        const std::vector<std::string>& others) {
  std::vector<std::string> arguments{"log", "--ignore-missing", "--no-merges", "--format=%an <%ae> %at %s",
                                     tip};
  for (const std::string& other : others) {
    if (is_object_id(other)) arguments.push_back("^" + other);
  }
  const auto log = TRY(scratch.git(std::move(arguments)));
  const auto lines = split_lines(log.ok ? std::string_view(log.text) : "");
  return std::multiset<std::string>(lines.begin(), lines.end());
}

Result<bool> was_rebased(ScratchRepository& scratch, const RefVersions& ref) {
  const auto guests = TRY(describe_own_commits(scratch, ref.guest, {ref.host}));
  const auto hosts = TRY(describe_own_commits(scratch, ref.host, {ref.guest, ref.base}));
  return !guests.empty() && std::ranges::includes(hosts, guests);
}

}  // namespace

Result<RefVerdict> judge_ref(ScratchRepository& scratch, const RefVersions& ref, bool has_come_back) {
  using enum RefVerdict::Is;
  if (ref.guest == ref.base) return RefVerdict{untouched};
  // A ref that one side has moved outlives its removal by the other, so that no commit is lost.
  if (ref.host == ref.base || ref.host.empty()) return RefVerdict{taken};
  if (ref.guest.empty()) return RefVerdict{overtaken};
  const bool are_ids = is_object_id(ref.host) && is_object_id(ref.guest);
  if (ref.host == ref.guest) return RefVerdict{taken, are_ids ? ref.host : ""};
  if (!are_ids) return RefVerdict{diverged};
  if (TRY(is_ancestor(scratch, ref.host, ref.guest))) return RefVerdict{taken, ref.host};
  // A likeness is no proof, so it counts only once the task's own commits are safe on the host.
  if (TRY(is_ancestor(scratch, ref.guest, ref.host)) || (has_come_back && TRY(was_rebased(scratch, ref))))
    return RefVerdict{overtaken, ref.guest};
  return RefVerdict{diverged};
}

std::string name_for_diverged(std::string_view sandbox, std::string_view name) {
  const auto own_part = path_under(name, "refs/heads").value_or(path_under(name, "refs").value_or(name));
  return fmt::format("refs/mayfly/{}/{}", sandbox, own_part);
}

}  // namespace mayfly::writeback
