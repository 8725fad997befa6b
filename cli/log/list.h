// `mayfly log --list`: a row for each run, oldest first.
#pragma once

#include "cli/log/batch.h"

namespace mayfly::cli {

Result<> list_runs(Batch& batch, bool as_json_array);

}  // namespace mayfly::cli
