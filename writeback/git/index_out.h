// The index that the host gets: what the guest staged, and nothing else of the guest's.
#pragma once

#include "lib/git/index.h"
#include "writeback/writeback.h"

namespace mayfly::writeback {

struct HostIndex {
  GitIndex index;               // empty if the host has none
  std::int64_t written_at = 0;  // in seconds
  bool is_sparse = false;       // only some of the tracked files are checked out
};

// The flags, file times and caches in a guest's index can each hide a change from `git status`, so those
// are the host's or are left empty. Empty if the index has an entry that git itself would not add.
std::optional<GitIndex> index_for_host(GitIndex guest, const HostIndex& host);

}  // namespace mayfly::writeback
