// A command that runs in a pool, joined to this process's streams, terminal and signals.
#pragma once

#include "cli/remote/client.h"

namespace mayfly::cli {

struct RelayOptions {
  bool interactive = false;
  bool terminal = false;
  bool owns_sandbox = false;  // so that enough signals abandon it
};

// Sends `body` to a route that runs a command, and returns the command's status. `last` gets the pool's
// last word, an `exit` event or a refusal, even if this fails.
Result<int> relay_command(const PoolClient& pool, const std::string& target, Json body,
                          const RelayOptions& options, Json& last);

}  // namespace mayfly::cli
