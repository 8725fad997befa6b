// The changes that a --changes-to folder or a kept one stands for.
#pragma once

#include "workspace/messages.h"
#include "workspace/pack/pack_cache.h"
#include "writeback/staging.h"

namespace mayfly::writeback {

// For a job with `from_folder`. Unlike a guest's stream, a folder removes only what it names, and an entry
// whose earlier version is not known may replace nothing. What the source has already is left out.
Changes changes_from_folder(const Job& job, const PackedMount& packed, const Received& received);

}  // namespace mayfly::writeback
