#include "sandbox/machine/watchdog.h"

#include <csignal>

#include "agent/protocol.h"
#include "lib/base/error_kind.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;

// How long a VM runs on after its deadline, or after its owner's last sign of life if that is later.
constexpr Duration margin = 500ms;
constexpr Duration heartbeat = 100ms;

}  // namespace

Watchdog::Watchdog(Machine& machine, Fd agent)
    : machine_(machine),
      agent_(std::move(agent)),
      thread_([this](const std::stop_token& stop) { show_signs_of_life(stop); }) {}

Result<> Watchdog::set_deadline(Deadline deadline) {
  const std::lock_guard lock(mutex_);
  if (Clock::now() >= deadline_) return fail(ErrorKind::conflict, "the sandbox's time has run out");
  TRY(machine_.run_until(deadline + margin));
  deadline_ = deadline;
  moved_.notify_all();
  // A guest that does not take this is stopped all the same.
  const Duration left = std::chrono::ceil<Duration>(deadline - Clock::now());
  (void)agent::send_frame(agent_.get(), agent::Kind::set_deadline, agent::encode(left.count()),
                          after(margin));
  return {};
}

void Watchdog::show_signs_of_life(const std::stop_token& stop) {
  // Block all signals, or one that the owner's threads block could land on this one and end the process.
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);

  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const Deadline deadline = deadline_;
    const bool is_overdue = Clock::now() >= deadline;
    if (is_overdue) {
      (void)machine_.run_until(after(margin));
      expiry_.request_stop();
    }
    moved_.wait_until(lock, stop, is_overdue ? after(heartbeat) : deadline,
                      [&] { return deadline_ != deadline; });
  }
}

}  // namespace mayfly
