// The serial port's line: standard input and output. It has a thread to itself, so that a reader
// who stops reading stops nothing else.
#pragma once

#include <condition_variable>
#include <memory>
#include <optional>

#include "devices/serial.h"
#include "lib/base/event_loop.h"

namespace mayfly::vmm {

class Console {
 public:
  static Result<std::unique_ptr<Console>> create();
  Console(Fd interrupt, Fd line_event);

  devices::Serial& serial() { return serial_; }
  int interrupt_event() const { return interrupt_.get(); }

  // On the console's thread: waits for something to pass on, and passes it on.
  Result<> step();

  // On another thread: waits for the guest's output so far to be written, but not past the deadline.
  void drain(Deadline deadline);

 private:
  void write_output();
  void read_input();
  void feed_input();

  Fd interrupt_;
  Fd line_event_;
  devices::Serial serial_;
  std::unique_ptr<EventLoop> loop_;
  EventLoop::Watch line_watch_;
  std::optional<EventLoop::Watch> input_watch_;  // empty for files and /dev/null, which never block
  std::string input_;                            // read, but not yet taken by the guest
  bool input_ended_ = false;

  std::mutex mutex_;
  std::condition_variable drained_;
  bool is_drain_wanted_ = false;
};

// If standard input is a terminal, every key goes to the guest until restore_terminal(),
// which a signal handler may call.
void make_terminal_raw();
void restore_terminal();

}  // namespace mayfly::vmm
