// Running something in a pool's sandbox.
#pragma once

#include "cli/remote/client.h"
#include "cli/remote/relay.h"
#include "cli/run_options.h"
#include "lib/api/requests.h"

namespace mayfly::cli {

// What `exec` and `eval` may set for themselves.
struct ExecOptions {
  void declare(Arguments& arguments, const std::string& what);
  Result<api::ExecSettings> body() const;

  std::string workdir;
  std::string user;
  Words variables;
  Words env_files;
  std::string timeout;
};

Result<int> run_in_pool(const PoolClient& pool, const RunPlan& plan);

// Runs a command in a kept sandbox, for `exec` and `shell`. `body` and `last` are as for relay_command().
Result<int> exec_in_sandbox(const PoolClient& pool, const std::string& sandbox, Json body,
                            const RelayOptions& options, Json& last);

}  // namespace mayfly::cli
