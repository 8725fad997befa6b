// How a sandbox ended.
#pragma once

#include "sandbox/execution.h"
#include "workspace/outcome.h"

namespace mayfly {

struct FinalReport {
  Outcome outcome;  // its exit code is 125 if work was lost or the log is incomplete
  Delivery delivery;
  std::string record;              // the log's last line
  std::optional<Error> error;      // what went wrong, if the sandbox ended because something did
  std::vector<std::string> notes;  // a session's lines for the user that no client has taken yet
};

}  // namespace mayfly
