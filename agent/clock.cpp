#include "agent/clock.h"

#include <sys/timex.h>

#include <atomic>
#include <ctime>

#include "agent/cgroups.h"

namespace mayfly::agent {
namespace {

constexpr std::int64_t second = 1'000'000'000;

std::atomic<bool> has_run_out = false;

}  // namespace

Result<> set_clock(std::int64_t unix_ns) {
  const timespec now = timespec_of(unix_ns);
  TRY(check(::clock_settime(CLOCK_REALTIME, &now), "cannot set the clock"));
  return {};
}

Result<> follow_host_time(const HostTime& host) {
  const std::int64_t ahead = unix_time_ns() - host.ns;
  const bool jumps = ahead < 0 || host.was_set_back;
  if (jumps) TRY(set_clock(host.ns));
  // The message may have been slow to arrive, or the task may have set the clock itself, so at most a
  // second is taken off. The kernel does that at half a millisecond a second.
  timex correction{.modes = ADJ_OFFSET_SINGLESHOT, .offset = jumps ? 0 : -std::min(ahead, second) / 1000};
  TRY(check(::adjtimex(&correction), "cannot slow the clock"));
  return {};
}

Result<> follow_deadline(int socket, int tasks) {
  FrameReader reader;
  for (Deadline deadline = no_deadline;;) {
    const auto frame = reader.read(socket, deadline);
    if (!frame && frame.error().errnum != ETIMEDOUT) return {};
    has_run_out = !frame;
    if (!frame) {
      deadline = no_deadline;
      TRY(empty_cgroup(tasks));
    } else if (frame->kind == Kind::set_deadline) {
      deadline = after(Duration(TRY(decode<Duration::rep>(frame->payload))));
    } else {
      return unexpected(*frame);
    }
  }
}

bool is_past_deadline() { return has_run_out; }

}  // namespace mayfly::agent
