// The CLI's settings as the body of a request to a pool.
#pragma once

#include "cli/remote/client.h"
#include "cli/run_options.h"
#include "lib/base/json.h"

namespace mayfly::cli {

// Only what was asked for, so that the pool's defaults hold. Host paths become absolute, and the values
// of variables and secrets come from this process: only those that the plan names. This runs the text
// of each --secret-from.
Result<Json> settings_body(const RunPlan& plan);

// The plan of a fork or a resume, whose options give only the settings that change.
Result<RunPlan> plan_changes(const RunOptions& options);

// With every string in base64, since arguments and paths need not be UTF-8.
std::string encode_body(Json body);

}  // namespace mayfly::cli
