#include "pool/session.h"

#include <poll.h>
#include <unistd.h>

#include <array>

#include "pool/refusal.h"

namespace mayfly::pool {
namespace {

using namespace std::chrono_literals;

// For commands to notice that they are out of time, cancelled or without a VM.
constexpr auto user_patience = 20s;

constexpr auto max_teardown_delay = 250ms;

}  // namespace

void Notes::add(const std::string& line) {
  const std::lock_guard lock(mutex_);
  lines_.push_back(line);
}

void Notes::add_once(const std::string& line) {
  constexpr std::size_t max_said = 64;
  const std::lock_guard lock(mutex_);
  if (said_.size() < max_said && said_.insert(line).second) lines_.push_back(line);
}

std::vector<std::string> Notes::take() {
  const std::lock_guard lock(mutex_);
  return std::exchange(lines_, {});
}

Session::Session(std::unique_ptr<Sandbox> sandbox, Profile profile, std::shared_ptr<Notes> notes, Fd asked,
                 Fd ended)
    : sandbox_(std::move(sandbox)),
      profile_(std::move(profile)),
      notes_(std::move(notes)),
      asked_(std::move(asked)),
      ended_(std::move(ended)) {}

const char* Session::state() const {
  const std::lock_guard lock(mutex_);
  if (outcome_) return "ending";
  return tasks_ + write_backs_ > 0 ? "running" : "idle";
}

Result<Session::Use> Session::use(Purpose purpose) {
  const std::lock_guard lock(mutex_);
  if (outcome_) return refuse(404, fmt::format("the sandbox {} is ending", profile_.id));
  std::size_t& count = purpose == Purpose::task ? tasks_ : write_backs_;
  ++count;
  return Use(sandbox_.get(), [this, &count](Sandbox*) {
    const std::lock_guard leaving(mutex_);
    --count;
    changed_.notify_all();
  });
}

void Session::ask_to_end(const Result<Outcome>& outcome, Deadline patience) {
  const std::lock_guard lock(mutex_);
  if (!outcome_) outcome_ = outcome;
  patience_ = std::min(patience_, patience);
  signal_event(asked_.get());
  changed_.notify_all();
}

void Session::conclude(const Result<Outcome>& outcome) {
  ask_to_end(outcome, no_deadline);
  const std::lock_guard lock(mutex_);
  outcome_ = outcome;
}

void Session::abandon() {
  const std::lock_guard lock(mutex_);
  if (!end_) sandbox_->machine().kill();
}

std::shared_ptr<void> Session::delay_teardown() {
  const std::lock_guard lock(mutex_);
  teardown_delayed_ = true;
  return {nullptr, [this](void*) {
            const std::lock_guard leaving(mutex_);
            teardown_delayed_ = false;
            changed_.notify_all();
          }};
}

End Session::wait_for_end() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return end_.has_value(); });
  return *end_;
}

// A command under way meets the same deadline, or the same death, and is left to report it itself.
void Session::wait_for_cause() {
  Machine& machine = sandbox_->machine();
  std::array<pollfd, 2> fds{{{asked_.get(), POLLIN}, {machine.exit_event(), POLLIN}}};
  while (::poll(fds.data(), fds.size(), poll_timeout(profile_.deadline)) <= 0) {
    if (Clock::now() >= profile_.deadline)
      return ask_to_end(Outcome{Reason::timeout, timeout_status}, after(user_patience));
  }
  if (fds[0].revents == 0) ask_to_end(machine.explain({"the VM ended early"}), after(user_patience));
}

Result<Outcome> Session::wait_for_users() {
  std::unique_lock lock(mutex_);
  while (tasks_ > 0 && Clock::now() < patience_) changed_.wait_until(lock, Deadline(patience_));
  lock.unlock();
  stop_.request_stop();
  lock.lock();
  // Only a guest that has stopped answering holds a user for this long.
  if (!changed_.wait_for(lock, user_patience, [&] { return tasks_ == 0; })) sandbox_->machine().kill();
  changed_.wait(lock, [&] { return tasks_ + write_backs_ == 0; });
  return *outcome_;
}

void Session::keep(const std::function<void(const End&)>& on_end) {
  wait_for_cause();
  const Result<Outcome> outcome = wait_for_users();
  End end{.ending = sandbox_->finish(outcome, Sandbox::Teardown::later), .notes = notes_->take()};
  if (!outcome) end.error = outcome.error();
  on_end(end);
  std::unique_lock lock(mutex_);
  end_ = std::move(end);
  changed_.notify_all();
  signal_event(ended_.get());
  changed_.wait_for(lock, max_teardown_delay, [&] { return !teardown_delayed_; });
  lock.unlock();
  sandbox_.reset();
}

}  // namespace mayfly::pool
