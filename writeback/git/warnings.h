// Names the guarded files in a guest's commits. A commit comes back as it is, so a checkout would install
// what the guards kept out of the work tree.
#pragma once

#include "writeback/git/history.h"
#include "writeback/guards.h"

namespace mayfly::writeback {

// `common` is the git folder's path in the mount, and `changes` are all of the mount's, already judged.
void warn_of_guarded_files(const GuardInputs& inputs, const Changes& changes, std::string_view common,
                           const std::vector<CommittedFile>& files, GuardFindings& findings);

}  // namespace mayfly::writeback
