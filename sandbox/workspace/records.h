// What the boundary log and stderr are told about a mount's files.
#pragma once

#include "sandbox/boundary_log.h"
#include "sandbox/workspace/guards.h"

namespace mayfly::workspace {

void log_packed(BoundaryLog& log, const Mount& mount, const Manifest& manifest);
std::vector<std::string> summarize_packed(const Mount& mount, const Manifest& manifest);

void log_committed(BoundaryLog& log, const std::vector<GuardedInCommit>& committed);

// Guest paths as part of a sentence: the first few, and the count of the rest.
std::string name_some(const std::vector<std::string>& paths);

// Tells of one mount's write-backs. Every stream repeats what was withheld, but it is told once.
class OutputRecorder {
 public:
  struct Places {
    std::string review;  // where the changes went, if not to the source
    std::string kept;    // where conflicts and lost changes went, if anywhere
  };

  // Returns lines for stderr.
  std::vector<std::string> record(BoundaryLog& log, const Mount& mount, const Changes& changes,
                                  const Places& places);

 private:
  std::set<std::string> told_;
};

}  // namespace mayfly::workspace
