// Checkpoints as the API describes them, for the pool's answers, the log and `mayfly checkpoint ls`.
#pragma once

#include "lib/api/answers.h"
#include "lib/base/json.h"
#include "sandbox/checkpoint/store.h"

namespace mayfly::checkpoint {

// One whose record cannot be read has only `id`, `name` and `error`.
api::CheckpointInfo describe(const Listing& listing);
api::CheckpointInfo describe(const Record& record);

// A paused sandbox, with the fields of one that runs.
api::SandboxInfo describe_paused(const Listing& listing);

// RFC 3339, in UTC.
std::string format_to_the_second(std::int64_t unix_ns);

}  // namespace mayfly::checkpoint
