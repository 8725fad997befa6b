#include "vmm/console.h"

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <atomic>

namespace mayfly::vmm {
namespace {

termios saved_terminal;
std::atomic<bool> terminal_is_raw = false;

}  // namespace

Console::Console(Fd interrupt, Fd line_event)
    : interrupt_(std::move(interrupt)),
      line_event_(std::move(line_event)),
      serial_(interrupt_.get(), line_event_.get()) {}

Result<std::unique_ptr<Console>> Console::create() {
  Fd interrupt = TRY(make_event());
  auto self = std::make_unique<Console>(std::move(interrupt), TRY(make_event()));
  self->loop_ = TRY(EventLoop::create());
  self->line_watch_ =
      TRY(self->loop_->watch(self->line_event_.get(), EPOLLIN | EPOLLET, [](std::uint32_t) {}));
  auto input = self->loop_->watch(STDIN_FILENO, EPOLLIN,
                                  [console = self.get()](std::uint32_t) { console->read_input(); });
  if (input) self->input_watch_ = *std::move(input);
  return self;
}

Result<> Console::step() {
  feed_input();
  if (input_watch_) TRY(input_watch_->set_events(input_.empty() && !input_ended_ ? EPOLLIN : 0U));
  TRY(loop_->run_once());
  write_output();
  return {};
}

void Console::write_output() {
  std::unique_lock lock(mutex_);
  const bool is_drain = is_drain_wanted_;
  lock.unlock();
  // With no one to read it, the output is lost and the guest goes on.
  (void)write_all(STDOUT_FILENO, serial_.take_output());
  if (!is_drain) return;
  lock.lock();
  is_drain_wanted_ = false;
  drained_.notify_one();
}

void Console::read_input() {
  input_.resize(256);
  const ssize_t count = ::read(STDIN_FILENO, input_.data(), input_.size());
  input_ended_ = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
  input_.resize(std::max<ssize_t>(count, 0));
}

void Console::feed_input() {
  if (!input_watch_ && input_.empty() && !input_ended_) read_input();
  input_.erase(0, serial_.give_input(input_));
}

void Console::drain(Deadline deadline) {
  std::unique_lock lock(mutex_);
  is_drain_wanted_ = true;
  signal_event(line_event_.get());
  drained_.wait_until(lock, deadline, [this] { return !is_drain_wanted_; });
}

// Uses ioctl() directly, because the requests that tcsetattr() makes vary with the version of glibc, and the
// seccomp filter allows only these.
void make_terminal_raw() {
  if (::ioctl(STDIN_FILENO, TCGETS, &saved_terminal) < 0) return;
  termios raw = saved_terminal;
  raw.c_lflag &= ~(ICANON | ECHO | ISIG | IEXTEN);
  raw.c_iflag &= ~(ICRNL | IXON);
  terminal_is_raw = true;
  ::ioctl(STDIN_FILENO, TCSETS, &raw);
}

void restore_terminal() {
  if (terminal_is_raw) ::ioctl(STDIN_FILENO, TCSETS, &saved_terminal);
}

}  // namespace mayfly::vmm
