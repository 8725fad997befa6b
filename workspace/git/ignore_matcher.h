// Asks `git check-ignore` which paths one repository's rules match. A repository may be hostile, so git never
// sees it. Git works in a scratch one, which has no config, and no files but copies of the rules.
#pragma once

#include "lib/base/process.h"
#include "workspace/git/ignore_context.h"

namespace mayfly::workspace {

// Paths are relative to the repository's top.
class IgnoreMatcher {
 public:
  // Gives the text of a folder's .gitignore.
  using ReadRules = std::function<Result<std::string>(std::string_view folder)>;

  // It makes the folder `scratch`, which the caller removes.
  IgnoreMatcher(const IgnoringRepository& repository, std::string scratch, ReadRules read_rules)
      : repository_(repository), scratch_(std::move(scratch)), read_rules_(std::move(read_rules)) {}

  // Whether a rule matches the path, or a folder above it.
  Result<bool> matches(const std::string& path, bool is_folder);

  // Ends git, until the next question.
  void rest() { git_.reset(); }

 private:
  struct Git {
    Pipe questions;  // both ends stay open, so that a write cannot raise SIGPIPE
    Fd answers;
    Process process;
  };

  Result<> create();
  Result<> start();
  Result<> mirror(std::string_view folder);

  const IgnoringRepository& repository_;
  std::string scratch_;
  ReadRules read_rules_;
  Fd tree_;
  std::set<std::string, std::less<>> mirrored_;
  std::optional<Git> git_;
};

}  // namespace mayfly::workspace
