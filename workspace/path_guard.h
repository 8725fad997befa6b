// Which paths of a mount the host acts on by itself: those in self_running.h, and the protected ones.
#pragma once

#include <vector>

#include "workspace/manifest.h"

namespace mayfly::workspace {

struct Ruling {
  explicit operator bool() const { return reason != Reason::none; }

  Reason reason = Reason::none;
  std::string_view guarded;  // the path, or the folder above it, that the reason is about
};

// Names are compared as the most lenient filesystem would.
class PathGuard {
 public:
  // `root` is the host folder that paths start from.
  PathGuard(const std::string& root, const ProtectedPaths& protected_paths);

  // A symlink is also guarded if it stands for a folder on the way to a guarded file. In a git folder only
  // absolute paths count, since a branch may have any name.
  Ruling judge(std::string_view path, bool is_link = false, bool in_git = false);

 private:
  using Names = std::vector<std::string>;
  struct Pattern {
    Names names;
    Reason reason;
  };
  struct Match {
    Reason reason = Reason::none;
    std::size_t start = 0;  // the count of names in front of the guarded one
  };

  Match match_end(const Names& names, bool is_link, bool in_git) const;
  Match match_folder(Names names, bool in_git);

  Names root_;
  std::vector<Pattern> anywhere_;
  std::map<Names, Reason> absolute_;
  // Paths come in order, so most are in the folder of the one before.
  std::pair<Names, Match> last_folder_{Names(), Match{Reason::none, 0}};
};

}  // namespace mayfly::workspace
