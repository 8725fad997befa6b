// The pool's figures, in Prometheus's text format.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "lib/base/deadline.h"

namespace mayfly::pool {

using Counts = std::map<std::string, std::uint64_t>;

// What is true at the moment of a scrape.
struct Gauges {
  Counts sandboxes;  // by state
  std::uint64_t secrets = 0;
  std::uint64_t memory = 0;
  std::uint64_t percent_used = 0;
  std::uint64_t checkpoints = 0;
  std::uint64_t checkpoint_bytes = 0;
  std::uint64_t oldest_state_seconds = 0;
};

// Any thread may call these. Labels are the host's own words, never a request's or a guest's.
class Metrics {
 public:
  void count_start(const std::string& started_from, Clock::duration took);
  void count_end(const std::string& reason, const std::string& writeback, Clock::duration lifetime);
  void count_limit(const std::string& limit);
  void count_denial(const std::string& kind, std::uint64_t count);
  void count_refusal(int status);

  std::string text(const Gauges& now) const;

 private:
  static constexpr std::array bounds{0.005, 0.01, 0.025, 0.05, 0.1,   0.25,  0.5,
                                     1.0,   2.5,  10.0,  60.0, 600.0, 3600.0};

  struct Histogram {
    void add(Clock::duration value);
    std::string lines(const std::string& name, const std::string& label) const;

    std::array<std::uint64_t, bounds.size()> buckets{};
    std::uint64_t count = 0;
    double sum = 0;
  };

  // Every known series starts at 0, because Prometheus's rate() misses the first rise of one that appears
  // late.
  mutable std::mutex mutex_;
  std::map<std::string, Histogram> starts_{{"pool", {}}, {"template", {}}, {"boot", {}}, {"checkpoint", {}}};
  Histogram lifetimes_;
  Counts ends_{{"exit", 0},      {"signal", 0}, {"timeout", 0}, {"memory", 0},
               {"cancelled", 0}, {"error", 0},  {"paused", 0},  {"idle", 0}};
  Counts writebacks_{{"complete", 0}, {"conflict", 0}, {"lost", 0}};
  Counts limits_{{"timeout", 0}, {"memory", 0}, {"disk", 0}, {"pids", 0}, {"cpu", 0}, {"output", 0}};
  Counts denials_{{"dns", 0}, {"connect", 0}, {"secret_use", 0}};
  Counts refusals_{{"400", 0}, {"403", 0}, {"429", 0}};
};

}  // namespace mayfly::pool
