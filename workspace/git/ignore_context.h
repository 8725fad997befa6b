// All that decides what git ignores in a mount, but for the .gitignore files and the indexes in it. It is
// plain data, since neither mayfly-writeback nor an emulated host can see outside the mount.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace mayfly::workspace {

struct IgnoringRepository {
  std::string git_dir;                             // on the host
  std::string way_in;                              // from its top to the mount, if the top is above that
  std::map<std::string, std::string> rules_above;  // by folder on that way: its .gitignore
  std::string excludes;                            // the caller's own rules, and then info/exclude
  bool ignores_case = false;
  // In place of the index: paths from the top, in order. They include each tracked one that a rule matches.
  std::optional<std::vector<std::string>> tracked;

  void fields(auto& visit) { visit(git_dir, way_in, rules_above, excludes, ignores_case, tracked); }
};

struct IgnoreContext {
  // By the path of its top in the mount. One that holds the whole mount has the path "".
  std::map<std::string, IgnoringRepository, std::less<>> repositories;
  std::string callers_excludes;  // for a repository that is not listed
  // By host folder: what was ignored in each other mount, since the index of one may lie in this mount.
  std::map<std::string, std::set<std::string, std::less<>>> elsewhere;
  std::string failure;  // why none of this could be found, if so

  void fields(auto& visit) { visit(repositories, callers_excludes, elsewhere, failure); }
};

}  // namespace mayfly::workspace
