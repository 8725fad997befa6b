// Tells the host whether a task has changed its mounts, so that live mounts ask for changes only then.
#pragma once

#include <cstdint>

#include "lib/base/wire.h"

namespace mayfly::agent {

// Counters that only grow. All that they tell is whether something has happened since an earlier reading.
struct Activity {
  bool operator==(const Activity&) const = default;

  std::uint64_t anywhere = 0;
  std::uint64_t in_git = 0;  // in a `.git` folder

  MAYFLY_STORED("activity", anywhere, in_git)
};

}  // namespace mayfly::agent
