#include "writeback/judge.h"

#include <algorithm>

#include "writeback/conflicts.h"
#include "writeback/folder_changes.h"

namespace mayfly::writeback {
namespace {

void remove_beneath(const Tree& tree, const std::string& folder, Changes& changes) {
  const std::string prefix = folder + "/";
  for (auto it = tree.lower_bound(prefix); it != tree.end() && it->first.starts_with(prefix); ++it) {
    changes[it->first].before = it->second;
  }
}

Changes compare(const Baseline& baseline, const Received& received) {
  Changes changes;
  std::set<std::string_view> changed_content;
  for (const auto& [path, arrival] : received.present) {
    const Node* known = baseline.find(path);
    if (known == nullptr || !known->same(arrival.node)) changed_content.insert(arrival.content);
  }
  for (const auto& [path, arrival] : received.present) {
    const auto& [node, content] = arrival;
    const Node* known = baseline.find(path);
    const bool same = known != nullptr && known->same(node);
    if (same && (content.empty() || !changed_content.contains(content))) continue;
    Change& change = changes[path] = {.after = node, .content = content};
    if (known == nullptr) continue;
    change.before = *known;
    change.incidental = same || (node.is_directory() && known->same_but_for_time(node));
    if (!node.is_directory()) remove_beneath(baseline.tree(), path, changes);
  }
  for (const auto& path : received.removed) {
    if (const Node* known = baseline.find(path)) changes[path].before = *known;
    remove_beneath(baseline.tree(), path, changes);
  }
  // The guest reports no removal of a path that is not on the mount's disk. One counts as removed if a
  // complete stream no longer has it.
  for (const auto& path : baseline.off_disk()) {
    bool is_gone = received.status && !received.present.contains(path);
    for (std::string_view above = path; is_gone && !above.empty(); above = folder_of(above))
      is_gone = !received.refused.contains(above);
    if (const Node* known = baseline.find(path); is_gone && known != nullptr) changes[path].before = *known;
  }
  return changes;
}

bool is_chosen(const std::set<std::string>& only, const std::string& path) {
  return std::ranges::any_of(only, [&](const auto& chosen) { return path_under(path, chosen).has_value(); });
}

// A folder that must be made to hold a chosen path comes along.
void leave_only(const std::set<std::string>& only, Plan& plan) {
  std::erase_if(plan.changes, [&](const auto& entry) {
    const Change& change = entry.second;
    const bool makes_folder =
        change.after && change.after->is_directory() && (!change.before || change.changes_kind());
    const auto holds = [&](const auto& chosen) { return path_under(chosen, entry.first).has_value(); };
    return !is_chosen(only, entry.first) && !(makes_folder && std::ranges::any_of(only, holds));
  });
  std::erase_if(plan.refused, [&](const auto& entry) { return !is_chosen(only, entry.first); });
}

// Marks a git folder as lost if one of its entries did not arrive, since the rest alone could be unsound.
void hold_incomplete_git_folders(Plan& plan) {
  std::set<std::string_view> incomplete;  // every folder that a refused entry lies in
  for (const auto& [path, why] : plan.refused) {
    for (std::string_view above = path; !above.empty();) incomplete.insert(above = folder_of(above));
  }
  for (auto& [path, change] : plan.changes) {
    if (change.goes_ahead() && change.git_dir && incomplete.contains(*change.git_dir))
      change.held = Reason::lost;
  }
}

}  // namespace

Plan judge_changes(const Job& job, const PackedMount& packed, const Baseline& baseline, Staging& staging,
                   const Received& received, const WithheldArrivals& elsewhere) {
  Plan plan{
      .changes = job.from_folder ? changes_from_folder(job, packed, received) : compare(baseline, received),
      .refused = received.refused};
  if (job.only) leave_only(*job.only, plan);
  guard_changes({packed, baseline, received, job.protected_paths, elsewhere}, staging, plan.changes,
                plan.findings);
  return plan;
}

WithheldArrivals foresee_withheld(const Job& job, const PackedMount& packed, const Baseline& baseline,
                                  Staging& staging, const Received& received) {
  return find_withheld_arrivals({packed, baseline, received, job.protected_paths, {}}, staging,
                                compare(baseline, received));
}

void hold_against_source(const Job& job, const PackedMount& packed, const Baseline& baseline, Plan& plan) {
  hold_incomplete_git_folders(plan);
  hold_conflicts(packed.root.get(), baseline, job.uploads, plan.changes);
}

}  // namespace mayfly::writeback
