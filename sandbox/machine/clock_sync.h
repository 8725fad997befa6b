// Keeps a guest's time of day with the host's. The guest counts time by the host's raw clock, which knows
// nothing of a new date, of a sleep or of NTP's corrections. The guest is woken only when one of those has
// happened, and once an hour.
#pragma once

#include <thread>

#include "sandbox/machine/machine.h"

namespace mayfly {

class ClockSync {
 public:
  ~ClockSync();

  // Call it just before the guest is first told the time. The machine must outlive this.
  Result<> start(Machine& machine);

 private:
  void follow_host(Machine& machine, std::chrono::nanoseconds told) const;

  Fd stop_;
  Fd jumped_;
  std::thread thread_;
};

}  // namespace mayfly
