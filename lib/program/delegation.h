// An ordinary user gets a cgroup by starting again under systemd-run.
#pragma once

#include "lib/program/arguments.h"

namespace mayfly {

// The words given; or, after a restart, the words that were handed over.
Result<Words> original_words(const Words& given);

// Does not return if systemd can give this process a cgroup of its own.
Result<> restart_with_cgroup(const Words& words);

}  // namespace mayfly
