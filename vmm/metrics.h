// Where lines of metrics go, and the labels that each of them carries.
#pragma once

#include <string>
#include <string_view>

#include "vmm/backings.h"

namespace mayfly::vmm {

class Metrics {
 public:
  // Takes the body of PUT /metrics.
  Result<> configure(JsonObject fields, Opener& opener, std::string_view instance_id);

  bool is_configured() const { return static_cast<bool>(sink_); }

  // `members` are those of a JSON object, and may be none.
  void write(const std::string& members) const;

 private:
  Fd sink_;
  std::string labels_;  // members too, each after a comma
};

}  // namespace mayfly::vmm
