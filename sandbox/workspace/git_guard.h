// Which changes would make the host's git run the guest's code, or would damage a repository.
#pragma once

#include <set>

#include "sandbox/workspace/changes.h"

namespace mayfly::workspace {

struct GitRuling {
  Reason reason = Reason::none;
  std::string_view guarded;  // the path, or the folder above it, that the reason is about
};

// A git folder is one named `.git`, or any that git would take for a repository, counting what
// both the guest and the host have in it. Names are compared as the most lenient filesystem would.
class GitGuard {
 public:
  GitGuard(const Mount& mount, int root, const Baseline& baseline, const Received& received);

  bool is_git_dir(std::string_view folder);

  // The outermost git folder that is this path or holds it.
  std::optional<std::string> outermost(std::string_view path);

  GitRuling judge(std::string_view path, const Change& change);

 private:
  bool on_host(std::string_view folder, std::string_view name) const;
  bool has(std::string_view folder, std::string_view name) const;
  bool awakens_host_files(std::string_view path);
  GitRuling judge_inside(std::string_view git_dir, std::string_view path, const Change& change,
                         bool nearest) const;

  const Mount& mount_;
  int root_;
  const Baseline& baseline_;
  const Received& received_;
  std::set<std::string> marks_;  // the stream's HEAD, objects and refs entries, with folded names
  std::map<std::string, bool, std::less<>> git_dirs_;
};

}  // namespace mayfly::workspace
