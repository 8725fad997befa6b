// What the boundary log and stderr are told about a mount's files.
#pragma once

#include "lib/log/boundary_log.h"
#include "workspace/messages.h"

namespace mayfly::workspace {

// Given a state folder, the log may refer to records that are stored there.
void log_packed(BoundaryLog& log, const Mount& mount, const Manifest& manifest, const Home* home = nullptr);
std::vector<std::string> summarize_packed(const Mount& mount, const Manifest& manifest);

struct ReadFacts {
  bool is_certain = true;
  bool is_inherited = false;  // from the sandbox of which this is a copy
};
// A path that ends with a slash stands for all that is in that folder. `home` is as for log_packed().
void log_reads(BoundaryLog& log, const std::vector<std::string>& paths, ReadFacts facts,
               const Home* home = nullptr);

// Guest paths as part of a sentence: the first few, and the count of the rest.
std::string name_some(const std::vector<std::string>& paths);

// As guest paths. A git folder is named once, however much of it is held.
std::vector<std::string> paths_in_conflict(const Mount& mount, const Changes& changes);

// What the guards withhold from the host, as lines for stderr.
std::vector<std::string> summarize_withheld(const Mount& mount, const Changes& changes);

// A record for each change that goes ahead, before it crosses: all of them are in the log, or none.
Result<> log_changes(BoundaryLog& log, LogEvent event, const Mount& mount, const Changes& changes,
                     const std::string& review = "");

// The host's changes that a refresh did not bring, because the task has changed the same paths.
void log_not_brought(BoundaryLog& log, const Mount& mount, const Changes& changes);

// Returns lines for stderr.
std::vector<std::string> log_left_behind(BoundaryLog& log, const Mount& mount, const LeftBehind& paths);

// Logs one mount's write-backs. Every stream repeats what was withheld, but each version is logged only once.
class OutputRecorder {
 public:
  // The changes that go ahead, before they are made: all of the records are in the log, or none.
  Result<> record_ahead(BoundaryLog& log, const Mount& mount, const Changes& changes,
                        const std::string& review);

  // All the others, and any of those that failed after all. Returns lines for stderr.
  std::vector<std::string> record_withheld(BoundaryLog& log, const Mount& mount, const Report& report,
                                           const Folders& folders);

 private:
  bool is_news(const std::string& path, const std::string& what);

  std::map<std::string, std::string> told_;  // by path
};

}  // namespace mayfly::workspace
