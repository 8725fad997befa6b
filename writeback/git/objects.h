// Which of a guest's objects may join a repository: new ones that match their ids.
#pragma once

#include "workspace/git/names.h"
#include "writeback/git/scratch.h"
#include "writeback/guards.h"

namespace mayfly::writeback {

// A change in a git folder that its name allows.
struct GitChange {
  const std::string& path;
  Change& change;
  GitPart part;
  bool needless = false;  // it turned out to change nothing, and is dropped
};

// Holds those that do not match or would replace another, and puts the rest in `scratch`. `common` is
// the git folder's path in the mount.
Result<> guard_objects(const GuardInputs& inputs, const Staging& staging, std::string_view common,
                       std::vector<GitChange>& changes, ScratchRepository& scratch);

}  // namespace mayfly::writeback
