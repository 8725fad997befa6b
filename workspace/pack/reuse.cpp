#include "workspace/pack/reuse.h"

#include <sys/stat.h>

#include <unordered_map>
#include <unordered_set>

namespace mayfly::workspace {
namespace {

// What the guest gets of these depends on other files, such as the caller's own git config.
bool is_always_rewritten(GitRole role) {
  return role == GitRole::config || role == GitRole::pointer || role == GitRole::back_pointer;
}

}  // namespace

Reuse plan_reuse(const Scan& scan, const Packing& earlier) {
  const auto& nodes = earlier.manifest.nodes;
  std::unordered_map<std::string_view, std::size_t> places(nodes.size());
  for (std::size_t at = 0; at < nodes.size(); ++at) places.emplace(nodes[at].first, at);

  Reuse reuse;
  reuse.nodes.reserve(scan.entries.size());
  std::vector<bool> stays(nodes.size());
  std::unordered_set<std::uint64_t> relinked;
  for (const ScanEntry& entry : scan.entries) {
    const auto place = places.find(entry.path);
    const std::size_t at = place == places.end() ? Reuse::none : place->second;
    // A file that entered in part is read again, which also names it as withheld again.
    const bool is_same = at != Reuse::none && earlier.stamps[at] == entry.stamp &&
                         !is_always_rewritten(entry.role) && !earlier.manifest.withheld.contains(entry.path);
    reuse.nodes.push_back(is_same ? at : Reuse::none);
    if (!is_same && entry.has_other_names) relinked.insert(entry.stamp.inode);
    if (at != Reuse::none) stays[at] = is_same || (S_ISDIR(entry.mode) && nodes[at].second.is_directory());
  }
  // A folder's rename gives a file a new path and no new stamp. All its names are packed again, to stay
  // linked.
  for (std::size_t index = 0; index < reuse.nodes.size(); ++index) {
    const ScanEntry& entry = scan.entries[index];
    if (reuse.nodes[index] != Reuse::none && entry.has_other_names && relinked.contains(entry.stamp.inode))
      stays[std::exchange(reuse.nodes[index], Reuse::none)] = false;
  }
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    if (!stays[at]) reuse.stale.push_back(nodes[at].first);
  }
  return reuse;
}

}  // namespace mayfly::workspace
