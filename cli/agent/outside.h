// Runs the agent on the host, and sends its shell commands to the project's sandbox. Each launch has a folder
// with the files of the profile's route, and with two programs that they lead to: `mayfly-sh`, and
// `mayfly-mcp`, which offers that as a tool.
#pragma once

#include "cli/agent/inside.h"

namespace mayfly::cli {

// The hidden commands behind those two programs.
inline constexpr const char* agent_shell_name = "agent-shell";
inline constexpr const char* agent_tool_name = "agent-tool";

// Returns the agent's status.
Result<int> run_outside(const AgentOrder& order);

// Fills a launch's folder, in which `mayfly-sh` is to be this shell text. Returns the agent's command, with
// the variables of `launch` in front of it for env(1).
Result<Words> prepare_launch(const LaunchFolder& folder, const std::string& program, const Launch& launch,
                             const std::string& shell_text, Substitutions values = {});

// In probe.cpp. Runs one turn of the agent in an empty home, against a model on loopback that asks for a
// command. Fails unless that command reaches `mayfly-sh` and does not run on the host.
Result<> probe_route(const Profile& profile, const std::string& program, const Home& home);

}  // namespace mayfly::cli
