// Memory or a drive that is put together from pieces of files which never change.
#pragma once

#include <vector>

#include "lib/base/fd.h"
#include "snapshot/ranges.h"

namespace mayfly::snapshot {

struct Layers {
  std::vector<Fd> files;
  std::vector<Extent> extents;  // in rising order, and each within its file
};

}  // namespace mayfly::snapshot
