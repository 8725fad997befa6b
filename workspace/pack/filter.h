// Which paths of a mount may enter, going by their names, --exclude and --include.
#pragma once

#include <string>
#include <vector>

#include "agent/mounts/left_out.h"
#include "workspace/mounts.h"
#include "workspace/reason.h"

namespace mayfly::workspace {

struct Verdict {
  Reason reason = Reason::none;
  bool included = false;  // by a pattern for this path or a folder above it
  bool in_git = false;
};

// A pattern without a slash matches a name at any depth. One with a slash matches from the mount's
// root, or from the guest's if it starts with one; in it, ** stands for any number of folders. What is
// excluded may also be named by its absolute path on the host.
class Filter {
 public:
  Filter(const Mount& mount, const std::vector<std::string>& exclude,
         const std::vector<std::string>& include);

  Verdict root() const { return root_; }

  // `folder` is the verdict on the folder that holds the path.
  Verdict judge(Verdict folder, std::string_view path, bool is_folder) const;
  Verdict judge_path(std::string_view path, bool is_folder) const;

  // Whether an --include pattern matches this very path.
  bool includes(std::string_view path) const;

  // Whether one matches the path, or a folder between `guarded` and it. The guest chooses the names of
  // folders, so a pattern for one above the guarded file must not let that file through.
  bool includes_from(std::string_view guarded, std::string_view path) const;

  // Whether an --include pattern with a slash leads into this folder.
  bool includes_beneath(std::string_view folder) const;

  // What a guest should leave out of its changes for --exclude.
  agent::LeftOut for_guest() const { return {exclude_, include_, root_.in_git}; }

 private:
  agent::PathPatterns exclude_;
  agent::PathPatterns include_;
  std::string root_name_;
  Verdict root_;
};

}  // namespace mayfly::workspace
