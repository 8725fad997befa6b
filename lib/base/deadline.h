// Points on the monotonic clock by which something must have happened, and the time of day.
#pragma once

#include <algorithm>
#include <chrono>
#include <climits>
#include <cstdint>
#include <ctime>

namespace mayfly {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
using Duration = std::chrono::milliseconds;

inline constexpr Deadline no_deadline = Deadline::max();

// When a wait gives up: at the deadline, or as soon as the descriptor `cancel_event` is readable.
struct WaitLimit {
  Deadline deadline = no_deadline;
  int cancel_event = -1;
};

inline Deadline after(Duration duration) { return Clock::now() + duration; }

inline Duration since(Clock::time_point start) {
  return std::chrono::duration_cast<Duration>(Clock::now() - start);
}

inline std::int64_t unix_time_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

inline std::int64_t unix_time_ms() { return unix_time_ns() / 1'000'000; }

inline std::int64_t unix_ns_of(timespec time) {
  constexpr std::int64_t second = 1'000'000'000;
  return std::clamp<std::int64_t>(time.tv_sec, 0, INT64_MAX / second - 1) * second + time.tv_nsec;
}

inline timespec timespec_of(std::int64_t ns) { return {ns / 1'000'000'000, ns % 1'000'000'000}; }

// A time in the future has an age of 0.
inline Duration age_of(std::int64_t unix_ns) {
  return Duration(std::max<std::int64_t>((unix_time_ns() - unix_ns) / 1'000'000, 0));
}

// The time left, as poll() and epoll_wait() take it.
inline int poll_timeout(Deadline deadline) {
  if (deadline == no_deadline) return -1;
  const auto left = std::chrono::ceil<Duration>(deadline - Clock::now()).count();
  return static_cast<int>(std::clamp<Duration::rep>(left, 0, INT_MAX));
}

}  // namespace mayfly
