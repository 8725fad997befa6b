// The Model Context Protocol's stdio transport: one JSON-RPC message a line.
#pragma once

#include <nlohmann/json.hpp>

#include "lib/base/json.h"
#include "lib/base/signals.h"

namespace mayfly::cli {

// What a server offers. The first two are called from another thread than the rest.
class McpTools {
 public:
  McpTools() = default;
  McpTools(const McpTools&) = delete;
  McpTools& operator=(const McpTools&) = delete;
  virtual ~McpTools() = default;

  // What an agent should know of the sandbox that it works in.
  virtual std::string describe() const = 0;
  virtual Json list() const = 0;
  // A CallToolResult. A failure is one too, so that the agent can read it.
  virtual Json call(const std::string& name, const Json& arguments, const WaitLimit& limit) = 0;

  // close_idle() is called once no tool has been for this long.
  virtual std::optional<Duration> idle_time() const { return std::nullopt; }
  virtual void close_idle() {}
};

// Returns when the client has left or a signal has come, with no tool call under way.
Result<> serve_mcp(McpTools& tools, const Signals& signals);

}  // namespace mayfly::cli
