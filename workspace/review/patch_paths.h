// How a patch names the files of several mounts, and how a caller picks some of them.
#pragma once

#include <set>

#include "workspace/mounts.h"

namespace mayfly::workspace {

class PatchPaths {
 public:
  explicit PatchPaths(const std::vector<Mount>& mounts);

  std::string prefix_for(const Mount& mount) const;

  // Turns the caller's paths into paths in this mount, where "" is all of it. The caller may give a path as
  // the patch has it, or as an absolute path of the guest or the host. An empty list asks for everything.
  std::set<std::string> choose(const Mount& mount, const std::vector<std::string>& asked) const;

  // A line for stderr that says where the patch applies, if there are several sources.
  std::vector<std::string> notes() const;

 private:
  std::string root_;  // where the patch applies: the deepest host folder that holds every writable source
  std::size_t sources_ = 0;
};

}  // namespace mayfly::workspace
