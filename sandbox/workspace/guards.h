// Decides which of a guest's changes may leave it at all.
#pragma once

#include "sandbox/workspace/changes.h"
#include "sandbox/workspace/pack_cache.h"

namespace mayfly::workspace {

struct GuardInputs {
  const PackedMount& packed;
  const Baseline& baseline;
  const Received& received;
  const std::map<std::string, Reason>& trusted_by_git;  // from every mount's manifest
};

// Marks the changes that are withheld. Stages the host's form of git's index and of a new repository's
// config, and drops such a change if nothing of it is left. Even on failure, every change has been judged.
Result<> guard_changes(const GuardInputs& inputs, Staging& staging, Changes& changes);

}  // namespace mayfly::workspace
