// Tells the user that a kept sandbox's deadline is near, while a command of theirs runs in it.
#pragma once

#include <thread>

#include "cli/remote/client.h"

namespace mayfly::cli {

// The time that the sandbox has left, if that is little enough to warn of.
std::optional<Duration> near_deadline(const PoolClient& pool, const std::string& sandbox);

// Warns now, if it is time to.
void warn_of_deadline(const PoolClient& pool, const std::string& sandbox);

// Warns when it is time to, for as long as it lives, and again if the deadline is moved and comes near again.
class DeadlineWatch {
 public:
  // The sandbox is known to last for `time_left`. `in_terminal` is for a command that draws on the terminal.
  DeadlineWatch(const PoolClient& pool, const std::string& sandbox, Duration time_left, bool in_terminal);

 private:
  std::jthread thread_;
};

}  // namespace mayfly::cli
