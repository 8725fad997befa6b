// The one sandbox of an MCP connection, made when it is first needed and again after it has ended.
#pragma once

#include "cli/remote/client.h"
#include "cli/run_options.h"

namespace mayfly::cli {

// For one thread at a time.
class Workbench {
 public:
  Workbench(const PoolClient& pool, const RunPlan& plan) : pool_(pool), plan_(plan) {}

  const PoolClient& pool() const { return pool_; }
  const Spec& spec() const { return plan_.spec; }

  // The id of a live sandbox. What the agent should know of how it came to be is added to `notes`.
  Result<std::string> sandbox(Words& notes, const WaitLimit& limit);

  // Destroys the sandbox, if there is one. False unless all of its changes came back.
  bool close(Words& notes);

 private:
  const PoolClient& pool_;
  const RunPlan& plan_;
  std::string id_;
  std::optional<Exchange> hold_;  // the pool ends the sandbox when this closes, even after SIGKILL
  int made_ = 0;
};

}  // namespace mayfly::cli
