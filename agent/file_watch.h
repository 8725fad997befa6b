// Reports the changes in a folder as they happen.
#pragma once

#include "agent/session_protocol.h"

namespace mayfly::agent {

// Returns when the host hangs up, or the folder is gone.
Result<> watch_files(int socket, const FileRequest& request);

}  // namespace mayfly::agent
