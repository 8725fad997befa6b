// Finding a copy of an agent that a guest can run from a read-only mount.
#pragma once

#include "cli/agent/profile.h"
#include "cli/project/plan.h"

namespace mayfly::cli {

struct AgentProgram {
  // The user's own copy, if it is on PATH and needs no file beside its own.
  static std::optional<AgentProgram> find_installed(const Profile& profile);
  // Mayfly's copy, if it has one.
  static std::optional<AgentProgram> find_from_npm(const Profile& profile, const Home& home);
  // Makes that copy. npm runs in a sandbox of its own, which has nothing of the project's but its way to the
  // internet.
  static Result<AgentProgram> install(const Profile& profile, const PoolClient& pool, ProjectPlan plan);

  std::string source;  // the file or the folder to mount
  std::string inside;  // the program's path after that; empty for a file
};

}  // namespace mayfly::cli
