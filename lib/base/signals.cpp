#include "lib/base/signals.h"

#include <unistd.h>

namespace mayfly {
namespace {

bool is_ignored(int number) {
  struct sigaction action {};
  return ::sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

Result<Signals> Signals::hold(std::initializer_list<int> numbers) {
  sigset_t held;
  sigemptyset(&held);
  for (const int number : numbers) {
    if (number != SIGHUP || !is_ignored(number)) sigaddset(&held, number);
  }
  Signals signals;
  signals.fd_ = TRY(own(::signalfd(-1, &held, SFD_CLOEXEC | SFD_NONBLOCK), "cannot watch for signals"));
  ::sigprocmask(SIG_BLOCK, &held, &signals.previous_mask_);
  return signals;
}

Signals::~Signals() {
  if (!fd_) return;
  while (take()) continue;
  ::sigprocmask(SIG_SETMASK, &previous_mask_, nullptr);
}

std::optional<signalfd_siginfo> Signals::take() const {
  signalfd_siginfo signal{};
  if (::read(fd_.get(), &signal, sizeof signal) < 0) return std::nullopt;
  return signal;
}

}  // namespace mayfly
