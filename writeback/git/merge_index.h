// Combines what the host and the task have staged, path by path.
#pragma once

#include "lib/git/index.h"
#include "writeback/git/scratch.h"

namespace mayfly::writeback {

struct IndexVersions {
  const GitIndex& base;
  const GitIndex& host;
  const GitIndex& guest;
  bool guest_wins = false;  // where the two cannot be combined
};

struct MergedIndex {
  GitIndex index;
  std::vector<std::string> new_blobs;  // ids of merged files, which are in the scratch repository
  std::vector<std::string> collided;   // paths that have only one side's version
};

// Empty if one side has staged a file where the other has staged a folder.
Result<std::optional<MergedIndex>> merge_indexes(ScratchRepository& scratch, const IndexVersions& versions);

// The index that stages just this commit. Empty if git cannot read it.
Result<std::optional<GitIndex>> index_of_commit(ScratchRepository& scratch, const std::string& commit);

}  // namespace mayfly::writeback
