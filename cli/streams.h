// This process's standard streams, terminal and signals, joined to a command in a sandbox.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <thread>

#include "lib/base/signals.h"
#include "lib/base/terminal.h"
#include "sandbox/execution.h"
#include "sandbox/machine/templates.h"

namespace mayfly::cli {

// After this many stop signals, such as Ctrl-C, the sandbox is killed without waiting for its changes.
inline constexpr int signals_to_abandon = 3;

// Buffered output on stdout. These fail if it is lost, as on a full disk.
Result<> print_text(std::string_view text);
Result<> print_line(const std::string& line);
Result<> flush_lines();

void print_timings(const Timings& timings);

agent::WindowSize guest_window();

// Writes a task's output to stdout and stderr, without waiting for a stalled reader past the deadline.
class OutputWriter {
 public:
  OutputWriter();
  Result<> write(Stream stream, std::string_view bytes, const WaitLimit& limit);

  // The same, but it leaves in `bytes` what was not written, so that it can be called again.
  Result<> write_from(Stream stream, std::string_view& bytes, const WaitLimit& limit);

  // Fails if output was lost for a reason other than its reader leaving, such as a full disk.
  Result<> status() const { return status_; }

 private:
  struct Target {
    int fd = -1;
    Fd reopened;
    std::size_t safe_size = SIZE_MAX;  // what a write after POLLOUT takes without blocking
  };
  std::array<Target, 2> targets_;
  Result<> status_;
};

// Copies stdin on a thread that is never joined, since the caller may leave stdin open for ever.
void forward_input(std::function<Result<>(std::string_view)> send, std::function<void()> end);

// Calls the handler, on a thread, with each signal that is held before or during its life.
class SignalListener {
 public:
  SignalListener(const Signals& signals, std::function<void(int)> handler);
  ~SignalListener();

 private:
  Fd stop_;
  std::jthread thread_;
};

// The file that --result names, if any. It is emptied before the command runs, so an old result is never
// taken for its own.
struct ResultFile {
  static Result<ResultFile> open(const std::string& path);
  Result<> write(std::string_view record) const;

  std::string path;
  Fd file;
};

}  // namespace mayfly::cli
