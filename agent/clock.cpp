#include "agent/clock.h"

#include <sys/timex.h>

#include <ctime>

namespace mayfly::agent {

Result<> follow_host_time(const HostTime& host) {
  constexpr std::int64_t second = 1'000'000'000;
  const std::int64_t ahead = unix_time_ns() - host.ns;
  const bool jumps = ahead < 0 || host.was_set_back;
  if (jumps) {
    const timespec now{host.ns / second, host.ns % second};
    TRY(check(::clock_settime(CLOCK_REALTIME, &now), "cannot set the clock"));
  }
  // The message may have been slow to arrive, or the task may have set the clock itself, so at most a
  // second is taken off. The kernel does that at half a millisecond a second.
  timex correction{.modes = ADJ_OFFSET_SINGLESHOT, .offset = jumps ? 0 : -std::min(ahead, second) / 1000};
  TRY(check(::adjtimex(&correction), "cannot slow the clock"));
  return {};
}

}  // namespace mayfly::agent
