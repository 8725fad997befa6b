// A program in its jail, from the confinement sequence to the clean-up.
#pragma once

#include "jailer/options.h"
#include "lib/base/result.h"

namespace mayfly::jailer {

// The program's status as a shell gives it; with --daemonize, 0 once it has started.
Result<int> run_jailed(const Options& options);

}  // namespace mayfly::jailer
