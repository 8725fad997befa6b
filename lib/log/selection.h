// Which runs a command or a request is about, by what their `start` records say.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/json.h"
#include "lib/base/units.h"

namespace mayfly {

// A run must meet all that is set.
class RunSelection {
 public:
  // Selects the runs that started no longer ago than this.
  void set_since(Duration age);
  std::optional<Duration> since() const { return since_; }

  bool takes(const Json& start) const;
  // Whether the name of a log in the state folder leaves that possible.
  bool may_take(const std::string& stored_log) const;

  std::vector<std::string> labels;  // KEY or KEY=VALUE
  std::string sandbox;              // a name, or the start of an id

 private:
  std::optional<Duration> since_;
  std::string earliest_;        // as records have their time
  std::string earliest_stamp_;  // as the names of logs have it
};

}  // namespace mayfly
