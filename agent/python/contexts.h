// Python interpreters that keep their variables from one cell to the next. Each runs kernel.py.
//
// A cell is a command like any other, but for its process: the agent makes the pipes and hands them to the
// interpreter, which reads the code from the first, runs it, and answers with a status.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "agent/relay.h"

namespace mayfly::agent {

// Any thread may call these.
class PythonContexts {
 public:
  // Waits for the context's earlier cell. A context that runs as another user refuses the cell.
  Result<> run_cell(const RelayRequest& request, const User& user);

  Result<> list(int socket);

  // Kills the interpreter and all that it started.
  Result<> drop(const std::string& name);

 private:
  struct Context;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Context>> contexts_;
};

}  // namespace mayfly::agent
