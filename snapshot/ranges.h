// Parts of a guest's memory or of a drive. Files that the VMM's API takes and gives are arrays of Range,
// Extent or Change, so the layout of those never changes.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/base/extents.h"
#include "lib/base/fd.h"

namespace mayfly::snapshot {

// Linux allows a process 65,530 mappings. Each extent takes one, and so does the gap after it.
inline constexpr std::uint64_t max_extents = 24576;

// A range that was written since the last snapshot.
struct Change {
  std::uint64_t source = 0;  // 0 for the memory, and 1 for the first drive
  Range range;
};

// Memory or a drive that is put together from parts of files which never change.
struct Layers {
  std::vector<Fd> files;
  std::vector<Extent> extents;  // in rising order, and each within its file
};

}  // namespace mayfly::snapshot
