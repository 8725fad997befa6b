// A mark in the run folder for each sandbox of a pool. If the pool is killed, no client may be there to
// notice, so whoever comes next ends their logs and names them.
#pragma once

#include "lib/base/locations.h"
#include "workspace/outcome.h"

namespace mayfly {

struct LiveMark {
  std::string id;
  std::string name;
  std::string tenant;
  std::string log;
  std::int64_t started_ns = 0;
  bool may_have_work = false;
  std::map<std::string, std::string> labels;

  // A sandbox without its mark is only reported less well, so a failure is passed over.
  void set(const Home& home) const;
  static void clear(const Home& home, const std::string& id);

  Delivery delivery(const Home& home) const;
  // A line for stderr about its death.
  std::string describe() const;

  MAYFLY_STORED("live mark", id, name, tenant, log, started_ns, may_have_work, labels)
};

// Ends the logs of the sandboxes that died with their pools, and returns their marks.
std::vector<LiveMark> close_dead_sandboxes(const Home& home);

}  // namespace mayfly
