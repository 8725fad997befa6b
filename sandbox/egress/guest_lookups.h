// Lookups in a sandbox that has no network. It has no proxy to see them, so its agent reports them, and may
// lie.
#pragma once

#include <mutex>

#include "lib/log/boundary_log.h"
#include "sandbox/egress/tally.h"

namespace mayfly {

// Any thread may call these.
class GuestLookups {
 public:
  // Later ones are only counted, so that a guest cannot flood the log.
  static constexpr std::uint64_t max_records = 10'000;

  void record(BoundaryLog& log, std::string_view name, std::uint16_t type);

  // Logs how many had no record, and returns the lines for stderr.
  std::vector<std::string> finish(BoundaryLog& log);

 private:
  std::mutex mutex_;
  std::uint64_t count_ = 0;
  EgressTally tally_;
};

}  // namespace mayfly
