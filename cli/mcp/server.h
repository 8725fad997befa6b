// The Model Context Protocol's stdio transport: one JSON-RPC message a line.
#pragma once

#include "cli/mcp/workbench.h"
#include "lib/base/signals.h"

namespace mayfly::cli {

// Returns when the client has left or a signal has come, with no tool call under way.
Result<> serve_mcp(Workbench& bench, const Signals& signals);

}  // namespace mayfly::cli
