// Checks what a guest's refs and index lead to: whether any of it is missing, and which guarded files it
// changes.
#pragma once

#include <set>

#include "writeback/git/scratch.h"
#include "writeback/guards.h"

namespace mayfly::writeback {

using ObjectIds = std::set<std::string>;

struct History {
  ObjectIds tips;        // what the guest's changed refs name
  ObjectIds staged;      // what it newly has in an index
  ObjectIds hosts_tips;  // the host already has all that these lead to
  bool is_partial = false;
};

// Says what is missing or damaged; empty if nothing is.
Result<std::string> find_gap(ScratchRepository& scratch, const History& history);

struct CommittedFile {
  std::string commit;
  std::string path;
  bool is_link = false;
};

struct NewCommits {
  std::vector<CommittedFile> files;  // those of the newest commit first
  bool is_complete = true;
};

// Lists the files that are changed by commits which the host lacks. Of very many commits, it takes the
// newest.
Result<NewCommits> list_new_commits(ScratchRepository& scratch, const History& history);

// The ids that the source's refs in this git folder have.
ObjectIds read_tips(int root, std::string_view git_dir);

// Names the guarded files among `files`. A commit comes back as it is, so a checkout would install what the
// guards kept out of the work tree.
// `common` is the git folder's path in the mount, and `changes` are all of the mount's, already judged.
void warn_of_guarded_files(const GuardInputs& inputs, const Changes& changes, std::string_view common,
                           const std::vector<CommittedFile>& files, GuardFindings& findings);

}  // namespace mayfly::writeback
