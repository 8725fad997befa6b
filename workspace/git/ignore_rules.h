// What the host's git ignores in a mount: the paths that a rule matches, and that are not tracked. A nested
// repository has only its own rules, unless the one around it ignores all of it.
#pragma once

#include <memory>

#include "workspace/git/caller.h"
#include "workspace/git/ignore_matcher.h"
#include "workspace/pack/filter.h"

namespace mayfly::workspace {

inline constexpr std::size_t max_ignore_file_bytes = 16 * MiB;

// The text of the .gitignore in this folder of a mount. It is empty if git would not read one there.
Result<std::string> read_ignore_file(int root, std::string_view folder);

// The paths in this git folder's index, in order.
std::vector<std::string> read_tracked_paths(const std::string& git_dir);

// It reads each file once, so make a new one whenever the source may have changed. Paths are relative to the
// mount, and need not exist.
class IgnoreRules {
 public:
  // By folder: the text to take in place of its .gitignore.
  using Edits = std::map<std::string, std::string, std::less<>>;

  // For a process that sees only the mount. It makes a folder of its own in `scratch`, and removes it.
  IgnoreRules(const Mount& mount, int root, IgnoreContext context, const std::string& scratch,
              Edits edits = {});
  // For a sandbox's owner, which finds the context as it goes.
  static Result<std::unique_ptr<IgnoreRules>> on_host(const Mount& mount, int root, const Home& home);
  IgnoreRules(const IgnoreRules&) = delete;
  IgnoreRules& operator=(const IgnoreRules&) = delete;
  ~IgnoreRules();

  // A folder is ignored only if all that could be in it is.
  Result<bool> ignores(std::string_view path, bool is_folder);
  // Whether --skip-ignored keeps it, and all that is in it, on its own side: no --include leads to it.
  Result<bool> keeps_out(const Filter& filter, std::string_view path, bool is_folder);

  // The context of the repositories that have been met so far, and of those at these folders.
  Result<IgnoreContext> context_for(const std::vector<std::string>& checkouts = {});
  // The same as NAME=VALUE entries, from which on_host() takes it in an emulated host.
  Result<std::vector<std::string>> variables();

 private:
  struct Repository {
    std::string path_of(std::string_view in_mount) const;
    bool tracks(const std::string& path, bool or_beneath);

    std::string top;  // in the mount
    const IgnoringRepository& described;
    std::optional<std::vector<std::string>> tracked;
    std::optional<IgnoreMatcher> matcher;
  };

  Result<const IgnoringRepository*> describe(std::string_view top);
  // The one whose rules hold for what is in this folder, or null.
  Result<Repository*> repository_in(std::string_view folder);
  Result<bool> matches(Repository& repository, const std::string& path, bool is_folder);
  Result<std::string> rules_in(const Repository& repository, std::string_view folder) const;

  const Mount& mount_;
  int root_;
  IgnoreContext context_;
  Edits edits_;
  std::optional<GitCaller> caller_;
  std::shared_ptr<void> scratch_lock_;
  std::string scratch_;
  std::map<std::string, Repository, std::less<>> repositories_;  // by top
  std::map<std::string, Repository*, std::less<>> by_folder_;
  Repository* last_asked_ = nullptr;
  std::size_t questions_ = 0;
};

}  // namespace mayfly::workspace
