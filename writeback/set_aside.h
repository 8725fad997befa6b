// Puts changes in a folder of their own: for review, or because they were not applied.
#pragma once

#include <functional>

#include "writeback/staging.h"

namespace mayfly::writeback {

struct Aside {
  std::string folder;
  std::function<bool(const std::string& path, const Change&)> takes;

  // Whether the source has the path, so that its removal is a change. By default it has.
  std::function<bool(const std::string& path)> is_in_source;

  // Nothing is executable, a symlink becomes a file with its target, and no folder is a git repository.
  bool inert = false;

  // Never replaces or removes what the folder has, which is worth more than changes that may be damaged.
  bool only_adds = false;
};

// Each change goes under its guest path in the folder, and deletions are listed in deleted.txt there. May
// be repeated with later changes. After a failure it goes on with the rest, and reports the first.
Result<> set_aside(const Aside& aside, const Mount& mount, const Staging& staging, const Changes& changes);

// Takes the changes at these paths of the mount out of such a folder again.
Result<> take_back(const std::string& folder, const Mount& mount, const std::set<std::string>& paths);

}  // namespace mayfly::writeback
