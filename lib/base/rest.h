// The pause between the turns of a thread that works on a timer.
#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "lib/base/deadline.h"

namespace mayfly {

// Sleeps for this long. Returns false, and at once, if the thread is asked to stop.
inline bool rest(const std::stop_token& stop, Duration duration) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, duration, [&] { return stop.stop_requested(); });
}

}  // namespace mayfly
