// Keeps what the host's git ignores, and what the guest was asked to leave out, from counting as a change.
#pragma once

#include "writeback/journal.h"
#include "writeback/read_only_jobs.h"

namespace mayfly::writeback {

// The host's entries that the task has moved to where they never come back → `ignored` or `excluded`.
using MovedOut = std::map<std::string, Reason>;

// Takes those changes out of the plan, and notes in it what stays in the guest.
Result<MovedOut> leave_behind(const Job& job, const PackedMount& packed, const Baseline& baseline,
                              const Staging& staging, const Received& received, Plan& plan);

// The guest's copy of such an entry ends with the sandbox, so the host's stays. Call it after the guards.
void hold_moved_out(const Mount& mount, const MovedOut& moved, Plan& plan);

// The job that reads a stream of names.
Result<JobReport> find_ignored(const JobInputs& inputs);

}  // namespace mayfly::writeback
