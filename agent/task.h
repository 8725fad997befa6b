// Starting a task's process.
#pragma once

#include "agent/protocol.h"
#include "agent/users.h"

namespace mayfly::agent {

// The agent's ends are non-blocking. With a terminal, `input` and `output` are both its master.
struct Task {
  pid_t pid = -1;
  Fd exit_event;
  Fd input;
  Fd output;
  Fd errors;
  std::optional<Exit> not_run;  // set, with no process, if the command is missing or cannot be executed
};

// The caller's thread must reap the process.
Result<Task> start_task(const Exec& exec, const User& user, int cgroup);

}  // namespace mayfly::agent
