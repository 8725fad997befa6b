// What the jailer got from its caller and must not hand on.
#pragma once

#include <vector>

#include "jailer/options.h"
#include "lib/base/result.h"

namespace mayfly::jailer {

// Puts /dev/null where a standard stream is closed, and checks the descriptors that the options name.
// It must come before anything is opened, which could take one of their numbers.
Result<> check_inherited_fds(const Options& options);

// Closes all but the standard streams and these. Takes the same time whatever RLIMIT_NOFILE is.
Result<> close_other_fds(std::vector<int> spared);

// Every signal gets its default action and none is blocked.
void reset_signals();

}  // namespace mayfly::jailer
