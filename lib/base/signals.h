// Signals as events on a descriptor.
#pragma once

#include <sys/signalfd.h>

#include <csignal>
#include <initializer_list>
#include <optional>

#include "lib/base/fd.h"

namespace mayfly {

// Keeps some signals blocked while it lives; those not taken by then are dropped.
class Signals {
 public:
  // SIGHUP is left out if it is ignored, as it is under nohup.
  static Result<Signals> hold(std::initializer_list<int> numbers);

  Signals(Signals&&) = default;
  ~Signals();

  // Readable while a signal is waiting.
  int fd() const { return fd_.get(); }

  // Never waits.
  std::optional<signalfd_siginfo> take() const;

 private:
  Signals() = default;

  Fd fd_;
  sigset_t previous_mask_{};
};

}  // namespace mayfly
