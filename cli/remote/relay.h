// A command that runs in a pool, joined to this process's streams, terminal and signals.
#pragma once

#include "cli/remote/client.h"
#include "cli/streams.h"

namespace mayfly::cli {

struct RelayOptions {
  bool interactive = false;
  bool terminal = false;
  bool owns_sandbox = false;  // so that enough signals abandon it
  bool attached =
      false;  // the command is not this process's, so a signal or a closed pipe only ends the reading
  std::optional<Duration> timeout;  // the command's own
  std::function<Result<>(const Json& event, OutputWriter& writer)>
      on_result;  // for a cell's results and exception
  std::function<Result<>(const std::string& sandbox)> on_start;
};

// The size of this process's terminal, as the API takes it.
Json describe_window();

// Sends `body` to a route that runs a command, and returns the command's status. `last` gets the pool's
// last word, an `exit` event or a refusal, even if this fails.
Result<int> relay_command(const PoolClient& pool, const api::Target& target, Json body, RelayOptions options,
                          Json& last);

// The same for a request that has been sent.
Result<int> relay_answer(const PoolClient& pool, api::Request& request, const RelayOptions& options,
                         Json& last);

}  // namespace mayfly::cli
