#include "lib/base/terminal.h"

#include <poll.h>
#include <unistd.h>

#include "lib/base/fd.h"
#include "lib/base/text.h"

namespace mayfly {

winsize window_size() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    winsize size{};
    if (::ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row > 0) return size;
  }
  return {.ws_row = 24, .ws_col = 80};
}

RawTerminal::RawTerminal(int fd) : fd_(fd) {
  termios mode{};
  if (::tcgetattr(fd, &mode) < 0) return;
  previous_ = mode;
  ::cfmakeraw(&mode);
  ::tcsetattr(fd, TCSANOW, &mode);
}

RawTerminal::~RawTerminal() {
  if (previous_) ::tcsetattr(fd_, TCSANOW, &*previous_);
}

void tell_user(const std::string& line) {
  using namespace std::chrono_literals;
  // The task may have filled a pipe that no one reads, and its deadline must still hold.
  if (!wait_for(STDERR_FILENO, POLLOUT, after(2s))) return;
  termios modes{};
  const bool needs_return = ::tcgetattr(STDERR_FILENO, &modes) == 0 && (modes.c_oflag & OPOST) == 0;
  (void)write_all(STDERR_FILENO, fmt::format("mayfly: {}{}\n", printable(line), needs_return ? "\r" : ""));
}

}  // namespace mayfly
