// From a folder of changes and what the caller asked for to the sources that they go to, or the reason why
// they cannot.
#pragma once

#include "workspace/messages.h"
#include "workspace/pack/pack_cache.h"
#include "workspace/review/apply.h"
#include "workspace/review/patch_paths.h"
#include "workspace/review/provenance.h"

namespace mayfly::workspace {

// One mount's part of the folder.
struct Share {
  PackedMount packed;  // the source as it is now
  Provenance provenance;
  std::vector<std::string> include;  // the run's and the caller's
  ProtectedPaths protected_paths;    // then and now
  std::set<std::string> chosen;      // as Job::only
  Fd entries;                        // the folder that has them, if there is one
};

struct FolderPlan {
  PatchPaths paths;
  FromFolder from;
  std::vector<Share> shares;  // only those of which something is chosen
  std::vector<std::string> notes;
};

Result<FolderPlan> plan_folder(const Home& home, const FolderRequest& request);

}  // namespace mayfly::workspace
