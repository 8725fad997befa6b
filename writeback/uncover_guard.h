// With --skip-ignored, withholds a change that would make git stop ignoring a file of the host's. That file
// would enter the guest with the next refresh, or be committed by a user who adds everything.
#pragma once

#include "writeback/journal.h"

namespace mayfly::writeback {

// It judges what the source would have in the end, so call it once conflicts and merges are settled.
void hold_what_uncovers(const Job& job, const PackedMount& packed, const Staging& staging, Plan& plan);

}  // namespace mayfly::writeback
