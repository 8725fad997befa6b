// Sending a gateway the pieces of disks that it lacks.
#pragma once

#include "cli/remote/client.h"
#include "workspace/workspace.h"

namespace mayfly::cli {

// Returns the `disks` of a request for a sandbox.
Result<Json> send_disks(const PoolClient& pool, const std::vector<MountDisk>& disks);

}  // namespace mayfly::cli
