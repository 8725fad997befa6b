// Decides what a write-back changes. A diff makes the same decisions, and stops there.
#pragma once

#include "writeback/journal.h"

namespace mayfly::writeback {

// The changes that the job asks for, with those marked that the guards withhold. If the plan has a
// failure, none may be made.
Plan judge_changes(const Job& job, const PackedMount& packed, const Baseline& baseline, Staging& staging,
                   const Received& received, const WithheldArrivals& elsewhere = {});

// What judge_changes() will withhold. This is known as soon as the stream has been read.
WithheldArrivals foresee_withheld(const Job& job, const PackedMount& packed, const Baseline& baseline,
                                  Staging& staging, const Received& received);

// Marks the changes that cannot be made to the source as it is now. A job that merges first combines what it
// can.
void hold_against_source(const Job& job, const PackedMount& packed, const Baseline& baseline,
                         Staging& staging, Plan& plan);

}  // namespace mayfly::writeback
