// Sandboxes that start from a set-up. The set-up runs in a sandbox of its own, which is saved as a
// checkpoint. That is a cache: its name says what it was made from, and whenever it is missing or unusable it
// is made again.
#pragma once

#include "cli/remote/new_sandbox.h"

namespace mayfly::cli {

// For request_sandbox(). Its first command finds the host's files as they are then: a live sandbox catches up
// by itself, and any other has been refreshed.
Result<NewSandbox> start_after_setup(const PoolClient& pool, SandboxOrder order);

}  // namespace mayfly::cli
