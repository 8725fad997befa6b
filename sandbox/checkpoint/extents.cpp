#include "sandbox/checkpoint/extents.h"

#include <algorithm>
#include <map>

namespace mayfly::checkpoint {
namespace {

// To store this much again is cheaper than to map one more extent in every copy.
constexpr std::uint64_t least_gap = 4 * page_size;

// The files of which least is still seen, as many as must go to leave room for one more.
std::vector<std::uint64_t> files_to_fold(std::span<const Extent> seen) {
  std::map<std::uint64_t, std::uint64_t> bytes;
  for (const Extent& extent : seen) bytes[extent.file] += extent.size;
  std::vector<std::uint64_t> files;
  while (bytes.size() >= max_layers) {
    const auto least = std::ranges::min_element(bytes, {}, [](const auto& entry) { return entry.second; });
    files.push_back(least->first);
    bytes.erase(least);
  }
  return files;
}

}  // namespace

Ranges plan_layer(std::span<const Extent> lower, Ranges changed) {
  if (changed.empty()) return changed;
  const Extents seen = without(lower, changed);
  const auto folded = files_to_fold(seen);
  for (const Extent& extent : seen) {
    if (std::ranges::count(folded, extent.file) > 0) changed.push_back({extent.start, extent.size});
  }
  for (std::uint64_t gap = least_gap;; gap *= 4) {
    changed = join_ranges(std::move(changed), gap);
    if (without(lower, changed).size() + changed.size() <= max_planned_extents) return changed;
    if (changed.size() == 1) return {{0, std::max(changed[0].end(), lower.back().end())}};
  }
}

}  // namespace mayfly::checkpoint
