// The limits that a task has run into. Each is logged once, and the user is told which flag raises it.
#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "agent/protocol.h"
#include "lib/log/boundary_log.h"
#include "lib/policy/spec.h"

namespace mayfly {

// Any thread may call these.
class LimitHits {
 public:
  LimitHits(const Limits& limits, BoundaryLog& log, std::function<void(const std::string&)> notify)
      : limits_(limits), log_(log), notify_(std::move(notify)) {}

  void hit(const std::string& limit, std::string_view reported_by, const std::string& line);
  void guest_hit(agent::Limit limit);

  // Counts bytes against --max-output. Returns how many of them may pass; any fewer ends their command.
  std::size_t admit_output(std::size_t size);
  void note_too_much_output();
  std::uint64_t admitted_output() const {
    return std::min(output_bytes_.load(), limits_.output.value_or(UINT64_MAX));
  }

 private:
  const Limits limits_;
  BoundaryLog& log_;
  const std::function<void(const std::string&)> notify_;
  std::atomic<std::uint64_t> output_bytes_ = 0;
  std::mutex mutex_;
  std::set<std::string> hits_;
};

}  // namespace mayfly
