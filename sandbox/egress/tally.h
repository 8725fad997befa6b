// Sums up what a sandbox was denied, for the person who ran the task.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "lib/base/json.h"
#include "lib/log/boundary_log.h"

namespace mayfly {

class EgressTally {
 public:
  static constexpr std::size_t max_notes = 20;

  void add(std::string_view event, const Json& record);
  void add_unrecorded(std::uint64_t denials) { left_out_ += denials; }

  // One line for each different denial or failure, in the order in which they first came.
  std::vector<std::string> notes() const;

 private:
  struct Note {
    std::string what;
    std::string flag;
    std::uint64_t count = 0;
  };

  std::vector<Note> notes_;
  std::uint64_t left_out_ = 0;
};

// Lookups in a sandbox that has no network. It has no proxy to see them, so its agent reports them, and may
// lie. Any thread may call these.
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
