// Which sandbox a project has in a pool. That is kept in the state folder, and not as a name in the pool, so
// another user or machine with the same key and the same path never gets this sandbox.
#pragma once

#include "cli/project/plan.h"

namespace mayfly::cli {

inline constexpr int sandbox_record_version = 1;

struct SandboxRecord {
  // `pool` is the address as the user named it, and empty for the user's own.
  static std::string path_for(const Project& project, const std::string& pool);
  // Empty if the project has had no sandbox there. The sandbox may have ended.
  static Result<std::optional<SandboxRecord>> read(const std::string& path);

  int version = sandbox_record_version;
  std::string id;
  std::string shell;  // in the guest
  ProjectTerms terms;
};
MAYFLY_FIELDS(SandboxRecord, version, id, shell, terms)

// Removes the state of each project that no longer exists, and has had no new sandbox for `max_age`. It stays
// if it names a sandbox that `is_needed`, since the project's next command fetches that one's changes.
void forget_gone_projects(const Home& home, Duration max_age,
                          const std::function<bool(const std::string& sandbox)>& is_needed);

// What `.` stands for, where a sandbox's id goes.
Result<std::string> project_sandbox_id(const std::string& pool);

}  // namespace mayfly::cli
