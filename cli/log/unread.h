// The parts of a run's working set that it never read, and that a later run might do without.
#pragma once

#include <map>

#include "cli/log/run.h"
#include "lib/program/arguments.h"

namespace mayfly::cli {

class UnreadFiles {
 public:
  void add(const Json& record);

  // Lines for stderr. Call it once, after the last record.
  Words notes();

 private:
  LoggedRun run_;
  std::map<std::string, std::uint64_t> sizes_;  // of the files that entered
  std::map<std::string, std::string> links_;    // where each symlink that entered leads
};

}  // namespace mayfly::cli
