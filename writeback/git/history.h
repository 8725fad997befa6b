// What a guest's refs and index lead to, as the host's git finds it.
#pragma once

#include <set>

#include "writeback/git/scratch.h"

namespace mayfly::writeback {

inline constexpr std::size_t max_listed_commits = 2000;

using ObjectIds = std::set<std::string>;

struct History {
  ObjectIds tips;        // what the guest's changed refs name
  ObjectIds staged;      // what it newly has in an index
  ObjectIds hosts_tips;  // all that these lead to is there already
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

// The files that the newest max_listed_commits of the commits that the host lacks change.
Result<NewCommits> list_new_commits(ScratchRepository& scratch, const History& history);

// The ids that the source's refs in this git folder have.
ObjectIds read_tips(int root, std::string_view git_dir);

}  // namespace mayfly::writeback
