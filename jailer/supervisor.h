// The part of the jailer that stays outside: it starts the jail's PID 1 and sees it end.
#pragma once

#include <sys/types.h>

#include "lib/base/signals.h"

namespace mayfly::jailer {

// Holds the signals that are passed on, so that none cuts the clean-up short.
Result<Signals> hold_signals();

// Owns the jailed process: the destructor kills and reaps it.
class Child {
 public:
  // Like fork(), into new PID and mount namespaces and into `cgroup` unless that is -1.
  static Result<Child> fork_into(int cgroup);

  Child(Child&& other) noexcept : pid_(std::exchange(other.pid_, 0)), pidfd_(std::move(other.pidfd_)) {}
  ~Child();

  // Zero in the child itself.
  pid_t pid() const { return pid_; }

  // Exec closes the child's end of `channel`. Anything that it writes first is why it failed.
  Result<> await_exec(int channel, int lifeline) const;

  // Passes signals on until it ends or the lifeline closes, and returns its status as a shell gives it.
  // Keeps it stopped while `stop` is readable. Either descriptor may be -1.
  Result<int> supervise(const Signals& signals, int lifeline, int stop);

  void keep() { pid_ = 0; }

 private:
  Child() = default;
  Result<int> reap();

  pid_t pid_ = 0;
  Fd pidfd_;
};

}  // namespace mayfly::jailer
