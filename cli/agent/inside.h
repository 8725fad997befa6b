// Runs the whole agent in a new sandbox of the project, which ends with it.
#pragma once

#include "cli/agent/profile.h"
#include "cli/remote/client.h"
#include "cli/run_options.h"

namespace mayfly::cli {

struct AgentOrder {
  Profile profile;
  RunOptions options;
  PoolClient pool;
  Words arguments;  // the agent's own
  bool from_npm = false;
};

// Returns the agent's status.
Result<int> run_inside(const AgentOrder& order);

}  // namespace mayfly::cli
