#include "lib/base/extents.h"

#include <algorithm>

namespace mayfly {
namespace {

Extent part_of(const Extent& extent, std::uint64_t start, std::uint64_t end) {
  return {start, end - start, extent.file, extent.offset + (start - extent.start)};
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

}  // namespace mayfly
