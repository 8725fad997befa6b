// Counts the guest's Activity. Every change to an overlay passes through its upper layer, which has only the
// folders that were written in. So that is what is watched, however large the mount is.
#pragma once

#include <mutex>
#include <optional>

#include "agent/mounts/activity.h"
#include "agent/mounts/left_out.h"
#include "lib/base/tree_watch.h"

namespace mayfly::agent {

// Any thread may call these. They change its working folder.
class ActivityWatch {
 public:
  // `layers` has a folder for each mount, or -1. Watching starts with the first call, which counts as a
  // change, as does every call while watching fails.
  Result<Activity> count(const std::vector<int>& layers);
  // What the host leaves out of the changes, such as node_modules, is not watched from now on.
  Result<> leave_out(std::size_t slot, int layer, const LeftOut& left_out);

 private:
  struct Mount {
    LeftOut left_out;
    std::optional<TreeWatch> watch;
  };
  void look_at(Mount& mount);
  static Result<TreeWatch> start(const Mount& mount);

  std::mutex mutex_;
  std::map<std::size_t, Mount> mounts_;
  Activity activity_;
};

}  // namespace mayfly::agent
