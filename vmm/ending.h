// Why the process ends. Any thread may decide it; the main thread carries it out.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "lib/base/fd.h"

namespace mayfly::vmm {

inline constexpr int exit_failure = 1;
inline constexpr int exit_bad_usage = 2;
inline constexpr int exit_guest_panic = 3;

struct Ending {
  int status = 0;
  std::string message;  // for stderr; empty after a reboot or a power-off
};

// Keeps the first ending that it is given.
class EndingSlot {
 public:
  explicit EndingSlot(Fd event) : event_(std::move(event)) {}

  // Readable once there is an ending.
  int event() const { return event_.get(); }

  void set(Ending ending) {
    const std::lock_guard lock(mutex_);
    if (!ending_) ending_ = std::move(ending);
    signal_event(event_.get());
  }

  std::optional<Ending> get() {
    const std::lock_guard lock(mutex_);
    return ending_;
  }

 private:
  Fd event_;
  std::mutex mutex_;
  std::optional<Ending> ending_;
};

}  // namespace mayfly::vmm
