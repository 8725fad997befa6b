// How long each phase of a start took.
#pragma once

#include <string>
#include <vector>

#include "lib/base/deadline.h"

namespace mayfly {

struct Timings {
  struct Phase {
    const char* name;
    Clock::duration took;
  };

  // Ends a phase, which began where the last one ended.
  void mark(const char* name) {
    const auto now = Clock::now();
    phases.push_back({name, now - last});
    last = now;
  }

  Clock::time_point last = Clock::now();
  std::vector<Phase> phases;
};

}  // namespace mayfly
