// For `mayfly doctor`: runs a task as a user would, so that nothing which `mayfly run` needs goes unchecked.
#pragma once

#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly::cli {

// `mayfly run OPTIONS -- true`, with the user's caches but a log of its own. Its failure is this one's.
Result<> trial_run(const std::vector<std::string>& options);

}  // namespace mayfly::cli
