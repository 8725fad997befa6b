// Joins two stream sockets.
#pragma once

#include <cstdint>

namespace mayfly {

struct CarriedBytes {
  std::uint64_t forth = 0;  // from the first socket to the second
  std::uint64_t back = 0;
  bool was_stopped = false;
};

// Copies each way until both ways have ended, or until `stop_event` is readable. A half-close is passed on,
// and a slow reader slows its writer. The sockets must not block.
CarriedBytes carry_both_ways(int first, int second, int stop_event = -1);

}  // namespace mayfly
