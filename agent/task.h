// Starting a task's process.
#pragma once

#include <array>

#include "agent/protocol.h"
#include "lib/base/users.h"

namespace mayfly::agent {

// The agent's ends are non-blocking. With a terminal, `input` and `output` are both its master.
struct Task {
  pid_t pid = -1;
  Fd exit_event;
  Fd input;
  Fd output;
  Fd errors;
  Fd results;                   // only a cell of Python has these
  std::optional<Exit> not_run;  // set, with no process, if the command is missing or cannot be executed
};

// The task's ends of its standard streams.
using Stdio = std::array<Fd, 3>;

// Makes the pipes or the terminal, and gives `task` the agent's ends.
Result<Stdio> open_streams(const Exec& exec, const User& user, Task& task);

// The caller's thread must reap the process.
Result<> start_process(const Exec& exec, const User& user, int cgroup, const Stdio& stdio, Task& task);

}  // namespace mayfly::agent
