// The caller's whole git config, as the host's git reports it. Its `config` command runs no other program.
#pragma once

#include <map>

#include "lib/base/result.h"
#include "workspace/git/config.h"

namespace mayfly::workspace {

class GitCaller {
 public:
  // Asks for the settings that hold outside any repository. A host without git has none.
  static Result<GitCaller> ask();

  // Those settings, by the file that has them. The usual files are listed even if they do not exist.
  std::map<std::string, GitConfig> files() const;

  // All that a repository's config amounts to, in git's order, less what a guest must not get.
  Result<GitConfig> config_for_guest(const std::string& git_dir) const;

 private:
  struct Listed {
    std::string scope;  // system, global, local, worktree or command
    std::string file;
    GitSetting setting;
  };

  static Result<std::vector<Listed>> list(const std::string& git_dir);

  std::vector<Listed> outside_;
};

// A file of rules. The text ends with a newline, so that another file may follow it.
std::string read_rules(const std::string& path);

// The rules that git adds to a work tree's .gitattributes files, and to its .gitignore files.
std::string callers_attributes(const GitConfig& config, const std::string& work_tree);
std::string callers_excludes(const GitConfig& config, const std::string& work_tree);

}  // namespace mayfly::workspace
