// Finds what a program is in the middle of changing. A merging write-back leaves that for the next one, by
// dropping its changes: nothing of it is applied, kept, said or recorded.
#pragma once

#include "workspace/pack/pack_cache.h"
#include "writeback/staging.h"

namespace mayfly::writeback {

// Whether this path in a git folder is the lock of a ref, the index or the config.
bool is_state_lock(std::string_view inside);

// Drops the changes to each repository in which either side has such a lock. Returns whether there were any.
bool defer_busy_repositories(const Merging& merging, const PackedMount& packed, const Baseline& baseline,
                             const Received& received, Changes& changes);

// Takes out the changes to files that a program on the host has open for writing. What that writes next would
// be lost if its file were replaced.
Changes take_open_files(int root, Changes& changes);

}  // namespace mayfly::writeback
