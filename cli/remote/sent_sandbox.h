// A sandbox behind a gateway whose mounts this machine has sent. Its workspace is here, so the changes meet
// the same guards and the same record as in a local pool, and the server only carries their bytes.
#pragma once

#include "cli/remote/sandbox_client.h"

namespace mayfly::cli {

// Null if the sandbox has no mounts from this state folder.
Result<std::unique_ptr<SandboxClient>> open_sent_sandbox(const PoolClient& pool, const std::string& sandbox,
                                                         const WaitLimit& limit);

}  // namespace mayfly::cli
