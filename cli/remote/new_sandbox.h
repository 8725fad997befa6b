// Starting a sandbox that a pool keeps, for `create` and `shell`.
#pragma once

#include <functional>

#include "cli/remote/client.h"
#include "cli/run_options.h"

namespace mayfly::cli {

// Is given the new sandbox's id and the pool's answer. If it fails, the sandbox is removed again.
using AnnounceSandbox = std::function<Result<>(const std::string& id, const Json& answer)>;

// Returns the sandbox's id.
Result<std::string> create_sandbox(const PoolClient& pool, const RunPlan& plan,
                                   const AnnounceSandbox& announce = {});

}  // namespace mayfly::cli
