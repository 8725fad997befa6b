#include "base/terminal.h"

#include <unistd.h>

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

}  // namespace mayfly
