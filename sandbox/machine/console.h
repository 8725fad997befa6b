// The guest's serial console, of which only the end is kept.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "lib/base/fd.h"

namespace mayfly {

class Console {
 public:
  // Reads on a thread until the pipe closes, which the destructor waits for.
  explicit Console(Fd pipe);

  // Whether the agent said it was ready before the console closed or the deadline passed.
  bool wait_until_ready(Deadline deadline);
  void wait_until_closed(Deadline deadline);

  // Not yet escaped.
  std::string last_lines(std::size_t count);

 private:
  void drain(int pipe);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string tail_;
  bool ready_ = false;
  bool closed_ = false;
  std::jthread reader_;
};

}  // namespace mayfly
