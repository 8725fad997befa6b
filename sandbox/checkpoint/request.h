// What a caller asks of a save and gets from it, and what a copy starts from.
#pragma once

#include <functional>

#include "sandbox/checkpoint/saved_settings.h"

namespace mayfly::checkpoint {

struct SaveRequest {
  Kind kind = Kind::checkpoint;
  std::string name;
  Duration ttl = default_ttl;
  bool allows_plain_secrets = false;
  std::string resumed_by;
};

struct Saved {
  std::shared_ptr<const Checkpoint> checkpoint;
  Keys keys;
  Duration stood_still{};  // how long the sandbox's tasks did
};

using ListCommands = std::function<std::vector<SavedCommand>()>;

// Where a sandbox's state comes from.
struct CopyOrigin {
  std::string parent;      // the id of the sandbox that this one is a copy of, if it is one
  std::string checkpoint;  // the id of what it was started or resumed from, if anything
  std::int64_t state_since_ns = unix_time_ns();
};

}  // namespace mayfly::checkpoint
