// Checks the content of what a guest sends back to one repository, and stages the host's form of it.
#pragma once

#include "writeback/git/objects.h"

namespace mayfly::writeback {

struct RepositoryChanges {
  std::string common;              // the path in the mount of the git folder with the objects
  std::vector<GitChange> changes;  // in it and in its linked worktrees' folders
};

// Holds single files that may not come back. Returns why none of the changes may, or "" if the
// repository will be sound with them. `all` are the mount's changes, to which a merge may add.
Result<std::string> guard_repository(const GuardInputs& inputs, Staging& staging, Changes& all,
                                     RepositoryChanges& repository, Deadline deadline,
                                     GuardFindings& findings);

}  // namespace mayfly::writeback
