#include "sandbox/machine/clock_sync.h"

#include <poll.h>
#include <sys/timerfd.h>

#include <csignal>
#include <ctime>

#include "agent/protocol.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

constexpr auto tolerance = 50ms;
constexpr auto answer_timeout = 5s;

// NTP changes the clock's rate by at most 500 parts in a million, which is 30 ms in this time.
constexpr Duration drift_interval = 1min;

// How far the time of day is ahead of the raw clock.
nanoseconds host_offset() {
  timespec raw{};
  ::clock_gettime(CLOCK_MONOTONIC_RAW, &raw);
  return nanoseconds(unix_time_ns() - raw.tv_nsec) - std::chrono::seconds(raw.tv_sec);
}

Result<> tell_time(Machine& machine, bool was_set_back) {
  const Deadline deadline = after(answer_timeout);
  const Fd channel = TRY(machine.connect_to_agent(deadline));
  const agent::HostTime time{unix_time_ns(), was_set_back};
  return agent::ask(channel.get(), agent::Kind::set_clock, agent::encode(time), deadline);
}

// The timer never expires, but becomes readable when the host's clock is set or the host wakes from a sleep.
void watch_for_jumps(int timer) {
  const itimerspec far_away{.it_value = {.tv_sec = INT64_MAX / 1'000'000'000}};
  ::timerfd_settime(timer, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &far_away, nullptr);
}

}  // namespace

Result<> ClockSync::start(Machine& machine) {
  stop_ = TRY(make_event());
  jumped_ = TRY(own(::timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK), "cannot create a timer"));
  watch_for_jumps(jumped_.get());
  thread_ = std::thread(&ClockSync::follow_host, this, std::ref(machine), host_offset());
  return {};
}

ClockSync::~ClockSync() {
  if (!thread_.joinable()) return;
  signal_event(stop_.get());
  thread_.join();
}

void ClockSync::follow_host(Machine& machine, nanoseconds told) const {
  // Block all signals, or one that the owner's threads block could land on this one and end the process.
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);

  Clock::time_point told_at = Clock::now();
  for (Duration pause = drift_interval;;) {
    const auto woken = wait_for(jumped_.get(), POLLIN, WaitLimit{after(pause), stop_.get()});
    if (!woken && woken.error().errnum != ETIMEDOUT) return;
    clear_event(jumped_.get());
    pause = drift_interval;
    const nanoseconds offset = host_offset();
    if (abs(offset - told) < tolerance && since(told_at) < 1h) continue;
    if (tell_time(machine, offset < told - 1s)) {
      told = offset;
      told_at = Clock::now();
    } else {
      pause = 1s;
    }
  }
}

}  // namespace mayfly
