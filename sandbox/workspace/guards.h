// Decides which of a guest's changes may leave it at all.
#pragma once

#include "sandbox/workspace/changes.h"
#include "sandbox/workspace/pack_cache.h"

namespace mayfly::workspace {

struct GuardInputs {
  const PackedMount& packed;
  const Baseline& baseline;
  const Received& received;
  const ProtectedPaths& protected_paths;  // from every mount's manifest
};

// A commit that came back although it changes a guarded file, which a checkout would install.
struct GuardedInCommit {
  std::string path;    // in the guest
  std::string commit;  // its id, or "index" if the change is only staged
  Reason reason = Reason::none;
  void fields(auto& visit) { visit(path, commit, reason); }
};

// What the guards found beside the changes that they marked. Each write-back finds only what is new.
struct GuardFindings {
  std::vector<std::string> notes;          // for stderr
  std::vector<GuardedInCommit> committed;  // for the log
  Changes originals;                       // to be kept: the guest's versions of what is `made_plain`
  void fields(auto& visit) { visit(notes, committed, originals); }
};

// Marks the changes that are withheld. The changes to a repository that the host fails to check are
// marked as lost, with a note. Stages the host's form of git's files, and drops a change of which nothing
// is left.
//
// Reads nothing but the source and the staging folder, and may run the `git` on PATH, in scratch
// repositories under the staging folder.
void guard_changes(const GuardInputs& inputs, Staging& staging, Changes& changes, GuardFindings& findings);

}  // namespace mayfly::workspace
