#include "sandbox/session/lifetime.h"

#include <poll.h>

namespace mayfly {

const char* name_of(Lifetime::State state) {
  if (state == Lifetime::State::ending) return "ending";
  return state == Lifetime::State::running ? "running" : "idle";
}

Result<Lifetime::Events> Lifetime::Events::create() {
  Fd asked = TRY(make_event());
  Fd ended = TRY(make_event());
  return Events{std::move(asked), std::move(ended)};
}

Lifetime::State Lifetime::state() const {
  const std::lock_guard lock(mutex_);
  if (outcome_) return State::ending;
  return tasks_ + write_backs_ > 0 ? State::running : State::idle;
}

Deadline Lifetime::deadline() const {
  const std::lock_guard lock(mutex_);
  return deadline_;
}

void Lifetime::move_deadline(Deadline deadline) {
  const std::lock_guard lock(mutex_);
  deadline_ = deadline;
  signal_event(events_.asked.get());
}

std::shared_ptr<void> Lifetime::hold(Purpose purpose) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !is_held_alone_ || outcome_; });
  if (outcome_) return nullptr;
  std::size_t& count = purpose == Purpose::task || purpose == Purpose::query ? tasks_ : write_backs_;
  ++count;
  if (purpose == Purpose::task) ++uses_;
  is_held_alone_ = purpose == Purpose::alone;
  return {this, [this, &count, purpose](void*) {
            const std::lock_guard leaving(mutex_);
            --count;
            if (purpose == Purpose::task && --uses_ == 0) last_used_ = Clock::now();
            if (purpose == Purpose::alone) is_held_alone_ = false;
            changed_.notify_all();
          }};
}

std::stop_token Lifetime::stop_token() const {
  const std::lock_guard lock(mutex_);
  return stop_.get_token();
}

// Returns whether they have all let go.
bool Lifetime::stop_and_wait(std::unique_lock<std::mutex>& lock) {
  std::stop_source stop = stop_;
  lock.unlock();
  stop.request_stop();
  lock.lock();
  return changed_.wait_for(lock, grace_, [&] { return tasks_ == 0; });
}

void Lifetime::stop_holders() {
  std::unique_lock lock(mutex_);
  stop_and_wait(lock);
  // The sandbox may live on, and its later tasks must not find themselves stopped.
  if (!outcome_) stop_ = {};
}

bool Lifetime::is_ending_as(Reason reason) const {
  const std::lock_guard lock(mutex_);
  return outcome_ && *outcome_ && (*outcome_)->reason == reason;
}

bool Lifetime::is_abandoned() const {
  const std::lock_guard lock(mutex_);
  return is_abandoned_;
}

void Lifetime::ask_to_end(const Result<Outcome>& outcome, Deadline finish_by) {
  const std::lock_guard lock(mutex_);
  if (!outcome_) outcome_ = outcome;
  finish_by_ = std::min(finish_by_, finish_by);
  signal_event(events_.asked.get());
  changed_.notify_all();
}

void Lifetime::conclude(const Result<Outcome>& outcome) {
  ask_to_end(outcome, no_deadline);
  const std::lock_guard lock(mutex_);
  outcome_ = outcome;
}

void Lifetime::abandon() {
  std::unique_lock lock(mutex_);
  is_abandoned_ = true;
  lock.unlock();
  ask_to_end(Outcome{});
  lock.lock();
  if (!report_) kill_vm();
}

std::shared_ptr<void> Lifetime::delay_teardown(Duration longest) {
  const std::lock_guard lock(mutex_);
  teardown_delay_ = longest;
  return {this, [this](void*) {
            const std::lock_guard leaving(mutex_);
            teardown_delay_ = {};
            changed_.notify_all();
          }};
}

FinalReport Lifetime::wait_for_end() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return report_.has_value(); });
  return *report_;
}

// Returns when to look again. It decides under the mutex, so a task that has its token is never ended so.
Deadline Lifetime::end_if_idle() {
  if (!idle_timeout_) return no_deadline;
  const auto connected = last_connected();
  const std::lock_guard lock(mutex_);
  const Duration unused = uses_ > 0 ? Duration() : since(std::max(last_used_, connected));
  if (unused >= *idle_timeout_ && !outcome_) {
    outcome_ = Outcome{Reason::idle};
    finish_by_ = Clock::now();
    changed_.notify_all();
  }
  return after(*idle_timeout_ - unused);
}

// Waits for a request to end, the idle timeout, the deadline or the VM's death. A running command notices the
// last two as well, so it gets a grace period to report them itself.
void Lifetime::wait_for_cause() {
  for (Deadline next_look = end_if_idle(); state() != State::ending; next_look = end_if_idle()) {
    const auto asked = wait_for(events_.asked.get(), POLLIN, {std::min(deadline(), next_look), death_event_});
    clear_event(events_.asked.get());
    if (!asked && asked.error().errnum != ETIMEDOUT) return ask_to_end(explain_death(), after(grace_));
    if (!asked && Clock::now() >= deadline())
      return ask_to_end(Outcome{Reason::timeout, timeout_status}, after(grace_));
  }
}

Result<Outcome> Lifetime::wait_for_holders() {
  std::unique_lock lock(mutex_);
  while (tasks_ > 0 && Clock::now() < finish_by_) changed_.wait_until(lock, Deadline(finish_by_));
  // A guest that stops answering must not keep its sandbox alive by holding up a command.
  if (!stop_and_wait(lock)) kill_vm();
  changed_.wait(lock, [&] { return tasks_ + write_backs_ == 0; });
  return *outcome_;
}

void Lifetime::run_to_end(const std::function<void(const FinalReport&)>& on_end) {
  wait_for_cause();
  FinalReport report = finish(wait_for_holders());
  on_end(report);
  {
    std::unique_lock lock(mutex_);
    report_ = std::move(report);
    changed_.notify_all();
    signal_event(events_.ended.get());
    changed_.wait_until(lock, after(teardown_delay_), [&] { return teardown_delay_ == Duration(); });
  }
  release();
}

}  // namespace mayfly
