// Finds the git folders in a mount, and judges each change in one by its name alone.
#pragma once

#include <set>

#include "workspace/git/names.h"
#include "workspace/path_guard.h"
#include "writeback/staging.h"

namespace mayfly::writeback {

// Where a path lies among git folders. Every member is a view into that path.
struct GitPlace {
  std::string_view outermost;  // submodules' and linked worktrees' git folders lie inside another
  std::string_view common;     // the git folder with the objects
  std::string_view git_dir;    // the nearest one
  std::string_view inside;     // the rest of the path
};

// A git folder is one named `.git`, or any that git would take for a repository, counting what
// both the guest and the host have in it. Names are compared as the most lenient filesystem would.
class GitGuard {
 public:
  GitGuard(const Mount& mount, int root, const Baseline& baseline, const Received& received);

  // Empty unless the path is inside a git folder.
  std::optional<GitPlace> locate(std::string_view path);

  // What is not refused here must still have its content checked.
  Ruling judge(std::string_view path, const Change& change, const Changes& changes);

 private:
  enum class Folder : std::uint8_t { plain, git, must_stay_plain };

  Folder examine(std::string_view folder);
  bool on_host(std::string_view folder, std::string_view name) const;
  bool has_host_files(std::string_view folder) const;
  Ruling judge_outside(std::string_view path, const Change& change);
  Reason judge_inside(std::string_view path, const GitPlace& place, const Change& change) const;

  const Mount& mount_;
  int root_;
  const Baseline& baseline_;
  const Received& received_;
  std::set<std::string> marks_;  // the stream's HEAD, objects and refs entries, with folded names
  std::map<std::string, Folder, std::less<>> folders_;
};

}  // namespace mayfly::writeback
