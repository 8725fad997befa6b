// `mayfly run`, with the sandbox taken from a pool.
#pragma once

#include "cli/remote/client.h"
#include "cli/run_options.h"

namespace mayfly::cli {

Result<int> run_in_pool(const PoolClient& pool, const RunPlan& plan);

}  // namespace mayfly::cli
