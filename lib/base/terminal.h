// The caller's terminal.
#pragma once

#include <sys/ioctl.h>
#include <termios.h>

#include <optional>
#include <string>

namespace mayfly {

// Of the first standard stream that is a terminal with a size; otherwise 24 rows of 80.
winsize window_size();

// Keeps a terminal in raw mode while it lives. Does nothing if `fd` is not one.
class RawTerminal {
 public:
  explicit RawTerminal(int fd);
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;
  ~RawTerminal();

 private:
  int fd_;
  std::optional<termios> previous_;
};

// Prints "mayfly: LINE" on stderr, escaped.
void tell_user(const std::string& line);

}  // namespace mayfly
