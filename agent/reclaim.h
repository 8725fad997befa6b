// Gives the host back the memory and the disk space that tasks have freed.
#pragma once

#include <chrono>

#include "lib/base/fd.h"

namespace mayfly::agent {

class Reclaimer {
 public:
  static constexpr std::chrono::seconds interval{10};

  // Detaches the balloon's driver until the first step(). Before the claim, a report would drop the pages
  // that the host has mapped ahead, and hide free memory from the count that sets the tasks' limit.
  static Result<Reclaimer> create();

  // For a claimed guest, once in each interval. `scratch` is any file on the scratch disk.
  void step(int scratch);

 private:
  void trim(int scratch) const;

  // These are opened early, since a task may mount something else on /sys.
  Fd bind_;
  Fd disk_counters_;
  std::string balloon_;  // the device's name, until its driver is attached
};

}  // namespace mayfly::agent
