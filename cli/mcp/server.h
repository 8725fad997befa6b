// The Model Context Protocol's stdio transport: one JSON-RPC message a line.
#pragma once

#include "base/signals.h"
#include "cli/mcp/workbench.h"

namespace mayfly::cli {

// Returns when the client has left or a signal has come, with no tool call under way.
Result<> serve_mcp(Workbench& bench, const Signals& signals);

}  // namespace mayfly::cli
