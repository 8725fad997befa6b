// A command that runs in a pool, joined to this process's streams, terminal and signals.
#pragma once

#include "cli/remote/client.h"
#include "cli/streams.h"
#include "lib/api/requests.h"

namespace mayfly::cli {

struct RelayOptions {
  // With this process's input, and with a terminal if it has one.
  static RelayOptions for_own_streams();

  // As a request has it, with its output streamed.
  api::Command command(const Words& argv) const;

  bool interactive = false;
  bool terminal = false;
  bool owns_sandbox = false;  // so that enough signals abandon it
  bool is_last = false;       // the caller ends the sandbox next, which brings the last changes back
  // The command is not this process's, so a signal or a closed pipe only ends the reading.
  bool attached = false;
  std::optional<Duration> timeout;  // the command's own
  // For a cell's results and its exception.
  std::function<Result<>(const Json& event, OutputWriter& writer)> on_result;
  std::function<Result<>(const std::string& sandbox)> on_start;
  // Is given Mayfly's lines for the user, from other threads too.
  std::function<void(const std::string& line)> take_note = tell_user;
};

// Sends `body` to a route that runs a command, and returns the command's status. `last` gets the pool's
// last word, an `exit` event or a refusal, even if this fails.
Result<int> relay_command(const PoolClient& pool, const api::Target& target, Json body, RelayOptions options,
                          Json& last);

// The same for a request that has been sent.
Result<int> relay_answer(const PoolClient& pool, api::Request& request, const RelayOptions& options,
                         Json& last);

}  // namespace mayfly::cli
