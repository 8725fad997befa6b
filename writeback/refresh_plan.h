// Decides what a refresh changes in the guest, from three trees. It makes no system call.
#pragma once

#include "writeback/writeback.h"

namespace mayfly::writeback {

struct RefreshTrees {
  const Tree& agreed;                          // what host and guest last agreed on
  const Tree& host;                            // what a new sandbox would get
  const Tree& guest;                           // with a `staged_digest` for each git index
  std::set<std::string, std::less<>> unknown;  // paths that the guest could not send
  bool resets_git = false;
  // Write-back combines the two sides' work in a repository, so what has to wait for that is no conflict.
  bool merges = false;
  std::vector<std::string> withheld;  // of the host's files; a lock of git's may be among them
  const Versions* brought = nullptr;  // by earlier refreshes; needed with `merges`
};

struct RefreshPlan {
  Changes changes;
  std::set<std::string>
      busy;  // with `merges`: the git folders in which a side has a lock, which stay as they are
  bool has_deferred = false;  // one of those would have changed
};

// Each change leads from what the guest has to what the host has. It is `incidental` if those are the same,
// and held as a conflict if the guest's is the task's work. Git configs that both have are left to the
// caller.
RefreshPlan plan_refresh(const RefreshTrees& trees);

// `host`, but with the settings that the guest has changed since it was `given`.
std::string merge_git_config(std::string_view given, std::string_view guest, std::string_view host);

}  // namespace mayfly::writeback
