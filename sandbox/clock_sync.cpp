#include "sandbox/clock_sync.h"

#include <condition_variable>
#include <csignal>
#include <ctime>
#include <mutex>

#include "agent/protocol.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

constexpr auto tolerance = 50ms;
constexpr auto answer_timeout = 5s;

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

void follow_host(const std::stop_token& stop, Machine& machine, nanoseconds told) {
  // Block all signals, or one that the owner's threads block could land on this one and end the process.
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);

  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  Clock::time_point told_at = Clock::now();
  while (!never.wait_for(lock, stop, 1s, [&stop] { return stop.stop_requested(); })) {
    const nanoseconds offset = host_offset();
    if (abs(offset - told) < tolerance && since(told_at) < 1h) continue;
    if (!tell_time(machine, offset < told - 1s)) continue;  // it is tried again in a second
    told = offset;
    told_at = Clock::now();
  }
}

}  // namespace

ClockSync::ClockSync(Machine& machine) : thread_(follow_host, std::ref(machine), host_offset()) {}

}  // namespace mayfly
