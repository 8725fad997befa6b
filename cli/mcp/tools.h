// The tools that an agent is offered. None takes a setting of the sandbox, so none can widen its policy.
#pragma once

#include "cli/mcp/workbench.h"

namespace mayfly::cli {

// What an agent should know of the sandbox that it works in.
std::string describe_policy(const Workbench& bench);

// In catalogue.cpp.
Json list_tools();
bool is_tool(const std::string& name);

// A CallToolResult. A failure is one too, so that the agent can read it.
Json call_tool(Workbench& bench, const std::string& name, const Json& arguments, const WaitLimit& limit);

}  // namespace mayfly::cli
