// Decides which of a guest's changes may leave it at all.
#pragma once

#include "workspace/changes.h"
#include "workspace/messages.h"
#include "workspace/pack/pack_cache.h"
#include "writeback/staging.h"

namespace mayfly::writeback {

struct GuardInputs {
  const PackedMount& packed;
  const Baseline& baseline;
  const Received& received;
  const ProtectedPaths& protected_paths;  // from every mount's manifest
  const WithheldArrivals& elsewhere;      // in the sandbox's other mounts
};

// What the guards found beside the changes that they marked. Each write-back finds only what is new.
struct GuardFindings {
  std::vector<std::string> notes;          // for stderr
  std::vector<GuardedInCommit> committed;  // for the log
  Changes originals;                       // to be kept: the guest's versions of what is `made_plain`
  MAYFLY_STORED("findings", notes, committed, originals)
};

// Marks the changes that are withheld. The changes to a repository that the host fails to check are
// marked as lost, with a note. Stages the host's form of git's files, and drops a change of which nothing
// is left.
//
// Reads nothing but the source and the staging folder, and may run the `git` on PATH, in scratch
// repositories under the staging folder.
void guard_changes(const GuardInputs& inputs, Staging& staging, Changes& changes, GuardFindings& findings);

// Those of the changes outside git folders that it would withhold. Reads no staged file.
WithheldArrivals find_withheld_arrivals(const GuardInputs& inputs, Staging& staging, Changes changes);

}  // namespace mayfly::writeback
