// Live mounts follow the host, and give their changes back, in rounds: before and after each command, and on
// a timer. A round is a merging write-back if the guest has changed anything, and then a refresh of what the
// host has changed. Both sides are watched, so a round with nothing to do touches no file.
#pragma once

#include <functional>
#include <set>
#include <stop_token>

#include "agent/mounts/activity.h"
#include "lib/base/result.h"

namespace mayfly {

enum class Occasion {
  timer,  // git's state waits for a later round if git has been at work since the last
  before_command,
  after_command,
};

struct RoundReport {
  bool is_lost = false;            // some of the guest's changes could not come back
  std::vector<std::string> notes;  // lines for stderr that the user has not had yet
};

// What one round must know of those before it. A remote client stores it, since each of its commands is a
// new process.
struct RoundMemory {
  bool operator==(const RoundMemory&) const = default;

  std::optional<agent::Activity>
      delivered;  // the guest's, at the last write-back that left nothing for later
  bool has_conflicts = false;
  std::set<std::string> said;
  // By disk: a digest of the whole source, and of the mount's record, from when the guest last had all of it.
  std::vector<std::string> agreed;

  MAYFLY_STORED("round memory", delivered, has_conflicts, said, agreed)
};

// Calls `round` at once, and then a few times a second until the stop. After a slow round it rests for
// longer, so that commands get their turn.
void run_rounds(const std::stop_token& stop, const std::function<void()>& round);

}  // namespace mayfly
