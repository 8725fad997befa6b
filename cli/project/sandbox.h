// The sandbox that a project's commands share.
#pragma once

#include "cli/project/plan.h"
#include "cli/remote/new_sandbox.h"
#include "cli/remote/relay.h"

namespace mayfly::cli {

struct ProjectCommand {
  Words words;
  bool is_for_shell = false;  // `words` are then the arguments of the guest's bash, or of its sh
  RelayOptions relay;
  // Say so if the sandbox has options that this command was not given.
  bool tells_of_options = false;
};

// Runs the command, once at most, and returns its status. The sandbox is started, resumed or replaced first
// if need be.
Result<int> run_in_project(const PoolClient& pool, const ProjectPlan& plan, const ProjectCommand& command);

}  // namespace mayfly::cli
