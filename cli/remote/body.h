// The CLI's settings as the body of a request to a pool.
#pragma once

#include "base/json.h"
#include "cli/run_options.h"

namespace mayfly::cli {

// Only what was asked for, so that the pool's defaults hold. Host paths become absolute, and the values
// of variables and secrets come from this process.
Result<Json> sandbox_body(const RunPlan& plan);

// With every string in base64, since arguments and paths need not be UTF-8.
std::string encode_body(Json body);

}  // namespace mayfly::cli
