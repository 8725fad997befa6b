#include "sandbox/workspace/changes.h"

namespace mayfly::workspace {

Baseline::Baseline(const Manifest& manifest, const Progress& progress)
    : tree_(manifest.nodes.begin(), manifest.nodes.end()), created_(progress.created), off_disk_(created_) {
  for (const auto& [path, node] : progress.brought) {
    if (node && !tree_.contains(path)) off_disk_.insert(path);
  }
  for (const auto& [path, node] : progress.nodes) {
    if (node) {
      tree_[path] = *node;
    } else {
      tree_.erase(path);
    }
  }
}

const Node* Baseline::find(std::string_view path) const {
  const auto found = tree_.find(path);
  return found == tree_.end() ? nullptr : &found->second;
}

void Baseline::remove_beneath(const std::string& folder, Changes& changes) const {
  const std::string prefix = folder + "/";
  for (auto it = tree_.lower_bound(prefix); it != tree_.end() && it->first.starts_with(prefix); ++it) {
    changes[it->first].before = it->second;
  }
}

Changes Baseline::compare(const Received& received) const {
  Changes changes;
  std::set<std::string_view> changed_content;
  for (const auto& [path, arrival] : received.present) {
    const Node* known = find(path);
    if (known == nullptr || !known->same(arrival.node)) changed_content.insert(arrival.content);
  }
  for (const auto& [path, arrival] : received.present) {
    const auto& [node, content] = arrival;
    const Node* known = find(path);
    const bool same = known != nullptr && known->same(node);
    if (same && (content.empty() || !changed_content.contains(content))) continue;
    Change& change = changes[path] = {.after = node, .content = content};
    if (known == nullptr) continue;
    change.before = *known;
    change.incidental = same || (node.is_directory() && known->same_but_for_time(node));
    if (!node.is_directory()) remove_beneath(path, changes);
  }
  for (const auto& path : received.removed) {
    if (const Node* known = find(path)) changes[path].before = *known;
    remove_beneath(path, changes);
  }
  // The guest reports no removal of a path that is not on the mount's disk. One counts as removed if a
  // complete stream no longer has it.
  for (const auto& path : off_disk_) {
    bool is_gone = received.status && !received.present.contains(path);
    for (std::string_view above = path; is_gone && !above.empty(); above = folder_of(above))
      is_gone = !received.refused.contains(above);
    if (const Node* known = find(path); is_gone && known != nullptr) changes[path].before = *known;
  }
  return changes;
}

void Progress::advance(const Changes& changes) {
  for (const auto& [path, change] : changes) {
    if (!change.goes_ahead()) continue;
    nodes[path] = change.after;
    if (!change.after) created.erase(path);
    if (!change.before) created.insert(path);
  }
}

void Progress::take_in(const Changes& changes) {
  for (const auto& [path, change] : changes) {
    if (!change.goes_ahead()) continue;
    nodes[path] = brought[path] = change.after;
    created.erase(path);
    // A repository that the host has worked in is no longer the task's own, to remove as it likes.
    const std::string head = join_path(change.git_dir.value_or(""), "HEAD");
    if (change.git_dir && !change.incidental && created.erase(head) > 0) brought[head] = nodes[head];
  }
}

}  // namespace mayfly::workspace
