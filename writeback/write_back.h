// One writable mount's way back, from a guest's stream to its source, a review folder or a kept folder.
// This is what mayfly-writeback runs once it is confined.
#pragma once

#include "workspace/file_index.h"
#include "writeback/staging.h"

namespace mayfly::writeback {

// The process that keeps the log. A call fails if it has gone, and the plan then stays for another.
struct Owner {
  std::function<Result<Answer>(const Receipt&)> has_received;
  std::function<Result<Answer>(const Changes&)> will_apply;
  std::function<Result<Answer>(const Report&)> has_ended;
};

struct JobFiles {
  Fd stream;
  Fd source;  // the mount's root()
  Fd disk;
  FileIndex other_files;
};

// Fails only if it could not report.
Result<> run_write_back(Job job, JobFiles files, const Owner& owner);

}  // namespace mayfly::writeback
