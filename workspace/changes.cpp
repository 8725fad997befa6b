#include "workspace/changes.h"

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

void Progress::advance(const Changes& changes) {
  for (const auto& [path, change] : changes) {
    if (!change.goes_ahead()) continue;
    nodes[path] = change.agreed();
    if (!change.agreed()) {
      created.erase(path);
    } else if (!change.before) {
      created.insert(path);
    }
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
