#include "sandbox/checkpoint/extents.h"

#include <algorithm>
#include <map>

namespace mayfly::checkpoint {
namespace {

// To store this much again is cheaper than to map one more extent in every copy.
constexpr std::uint64_t least_gap = 4 * page_size;

Extent part_of(const Extent& extent, std::uint64_t start, std::uint64_t end) {
  return {start, end - start, extent.file, extent.offset + (start - extent.start)};
}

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

Ranges join_ranges(Ranges ranges, std::uint64_t gap) {
  std::ranges::sort(ranges, {}, &Range::start);
  Ranges joined;
  for (const Range& range : ranges) {
    if (joined.empty() || range.start > joined.back().end() + gap) joined.push_back(range);
    joined.back().size = std::max(joined.back().end(), range.end()) - joined.back().start;
  }
  return joined;
}

Extents in_place(std::span<const Range> ranges, std::uint64_t file) {
  Extents extents;
  extents.reserve(ranges.size());
  for (const auto& [start, size] : ranges) extents.push_back({start, size, file, start});
  return extents;
}

Extents without(std::span<const Extent> extents, std::span<const Range> ranges) {
  Extents rest;
  for (const Extent& extent : extents) {
    std::uint64_t at = extent.start;
    for (auto cut = std::ranges::upper_bound(ranges, at, {}, &Range::end);
         cut != ranges.end() && cut->start < extent.end(); ++cut) {
      if (cut->start > at) rest.push_back(part_of(extent, at, cut->start));
      at = cut->end();
    }
    if (at < extent.end()) rest.push_back(part_of(extent, at, extent.end()));
  }
  return rest;
}

Extents within(std::span<const Extent> extents, Range range) {
  Extents parts;
  for (auto extent = std::ranges::upper_bound(extents, range.start, {}, &Extent::end);
       extent != extents.end() && extent->start < range.end(); ++extent) {
    parts.push_back(
        part_of(*extent, std::max(extent->start, range.start), std::min(extent->end(), range.end())));
  }
  return parts;
}

Extents overlay(std::span<const Extent> lower, std::span<const Extent> upper) {
  Ranges hidden;
  hidden.reserve(upper.size());
  for (const Extent& extent : upper) hidden.push_back({extent.start, extent.size});
  Extents all = without(lower, hidden);
  all.insert(all.end(), upper.begin(), upper.end());
  std::ranges::sort(all, {}, &Extent::start);
  return all;
}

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
