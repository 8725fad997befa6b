#include "writeback/judge.h"

#include <algorithm>

#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "workspace/git/config.h"
#include "writeback/conflicts.h"
#include "writeback/git/guard.h"
#include "writeback/ignored.h"
#include "writeback/in_use.h"
#include "writeback/merge_text.h"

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
      is_gone = !received.refused.contains(above) && !received.left_out.contains(above);
    if (const Node* known = baseline.find(path); is_gone && known != nullptr) changes[path].before = *known;
  }
  return changes;
}

// Finds the changes that a --changes-to folder or a kept one stands for, in a job with `from_folder`. Unlike
// a guest's stream, a folder removes only what it names, and an entry whose earlier version is not known may
// replace nothing. What the source has already is left out.
class FolderReader {
 public:
  FolderReader(const Job& job, const PackedMount& packed, const Received& received)
      : job_(job),
        packed_(packed),
        received_(received),
        source_(packed.manifest),
        git_(packed.mount, packed.root.get(), source_, received) {}

  Changes run() {
    for (const auto& [path, arrival] : received_.present) add_entry(path, arrival);
    const std::string text = decode_text_file(job_.from_folder->deletions);
    const auto lines = split_lines(text);
    const std::set<std::string_view> deleted(lines.begin(), lines.end());
    if (deleted.empty()) return std::move(changes_);
    for (const auto& [path, node] : source_.tree()) {
      const std::string line = printable(packed_.mount.guest_path(path));
      if ((!deleted.contains(line) && !deleted.contains(line + "/")) || received_.present.contains(path))
        continue;
      // No file has an empty hash, so without a known version this is a conflict.
      changes_[path].before = version_before(path).value_or(Node{.kind = node.kind});
    }
    return std::move(changes_);
  }

 private:
  void add_entry(const std::string& path, const Arrival& arrival) {
    const Node* now = source_.find(path);
    if (now != nullptr && now->same_but_for_time(arrival.node)) return;
    // A folder that no change made is there only to hold others, and its mode means nothing.
    if (now != nullptr && now->is_directory() && arrival.node.is_directory() &&
        !job_.progress.nodes.contains(path))
      return;
    Change& change =
        changes_[path] = {.before = version_before(path), .after = arrival.node, .content = arrival.content};
    if (now != nullptr && !now->git_config.empty() && change.before)
      measure_config(path, *now, *change.before);
  }

  // Overwriting a ref could drop the host's commits, so git folders are always checked.
  std::optional<Node> version_before(const std::string& path) {
    if (job_.from_folder->overwrites && !git_.locate(path)) {
      const Node* now = source_.find(path);
      return now == nullptr ? std::nullopt : std::optional(*now);
    }
    const auto known = job_.progress.nodes.find(path);
    return known == job_.progress.nodes.end() ? std::nullopt : known->second;
  }

  // A folder has a git config in the host's form, so it is measured against the host's. If that has changed
  // since, settings are only added.
  void measure_config(const std::string& path, const Node& now, Node& before) const {
    const std::string hosts = read_beneath(packed_.root.get(), path, max_git_config_bytes).value_or("");
    before.git_config = before.sha256 == sha256(hosts) || before.sha256 == now.sha256 ? hosts : "";
  }

  const Job& job_;
  const PackedMount& packed_;
  const Received& received_;
  Baseline source_;
  GitGuard git_;
  Changes changes_;
};

// A folder that must be made to hold a chosen path comes along.
void leave_only(const std::set<std::string>& only, Plan& plan) {
  std::erase_if(plan.changes, [&](const auto& entry) {
    const Change& change = entry.second;
    const bool makes_folder = brings_folder(change) && (!change.before || change.changes_kind());
    return !(makes_folder ? is_covered_or_above : is_covered)(only, entry.first);
  });
  std::erase_if(plan.refused, [&](const auto& entry) { return !is_covered(only, entry.first); });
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
      .changes = job.from_folder ? FolderReader(job, packed, received).run() : compare(baseline, received),
      .refused = received.refused};
  const auto moved_out = leave_behind(job, packed, baseline, staging, received, plan);
  if (!moved_out) plan.failure = moved_out.error().message;
  if (job.only) leave_only(*job.only, plan);
  const Merging* merging = job.merging ? &*job.merging : nullptr;
  // After a failure all is kept, since there may be no next write-back.
  if (merging != nullptr && received.status)
    plan.findings.has_deferred = defer_busy_repositories(*merging, packed, baseline, received, plan.changes);
  guard_changes({packed, baseline, received, job.protected_paths, elsewhere, merging}, staging, plan.changes,
                plan.findings);
  if (moved_out) hold_moved_out(packed.mount, *moved_out, plan);
  return plan;
}

WithheldArrivals foresee_withheld(const Job& job, const PackedMount& packed, const Baseline& baseline,
                                  Staging& staging, const Received& received) {
  return find_withheld_arrivals({packed, baseline, received, job.protected_paths, {}}, staging,
                                compare(baseline, received));
}

void hold_against_source(const Job& job, const PackedMount& packed, const Baseline& baseline,
                         Staging& staging, Plan& plan) {
  hold_incomplete_git_folders(plan);
  hold_conflicts(packed.root.get(), baseline, job, plan.changes);
  if (!job.merging) return;
  // A file may be half written while it is open, so those that are get no merge.
  Changes open = take_open_files(packed.root.get(), plan.changes);
  merge_files(packed, job.merging->bases, staging, plan.changes);
  if (job.merging->may_defer) {
    plan.findings.has_deferred |= !open.empty();
    return;
  }
  for (auto& [path, change] : open) {
    change.held = Reason::conflict;
    if (!change.is_only_time()) plan.changes.emplace(path, std::move(change));
  }
}

}  // namespace mayfly::writeback
