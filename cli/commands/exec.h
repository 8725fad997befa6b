// Running something in a pool's sandbox.
#pragma once

#include "cli/remote/client.h"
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

}  // namespace mayfly::cli
