// How a patch names the files of several mounts, and how a caller picks some of them.
#pragma once

#include <set>

#include "workspace/mounts.h"

namespace mayfly::workspace {

class PatchPaths {
 public:
  explicit PatchPaths(const std::vector<Mount>& mounts);

  // The host folder in which the patch applies: the deepest that holds every writable source.
  const std::string& root() const { return root_; }

  std::string prefix_for(const Mount& mount) const;

  // The paths in this mount that the caller's stand for; "" is all of it. A relative one is as the patch has
  // it, and an absolute one is the guest's or the host's. If the caller names none, that means all.
  std::set<std::string> choose(const Mount& mount, const std::vector<std::string>& asked) const;

  // A line for stderr, if root() is not simply the one source.
  std::vector<std::string> notes() const;

 private:
  std::string root_;
  std::size_t sources_ = 0;
};

}  // namespace mayfly::workspace
