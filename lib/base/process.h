// Child processes.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/fd.h"

namespace mayfly {

struct Command {
  std::vector<std::string> argv;  // argv[0] is looked up in PATH unless it holds a slash
  // fds[i] becomes the child's descriptor i, or /dev/null where it is -1. The child gets no others.
  std::vector<int> fds = {-1, 1, 2};
  std::optional<std::vector<std::string>> env;  // NAME=VALUE; inherited if not given
  bool new_session = false;                     // out of reach of the terminal's Ctrl-C
};

// Owns a child: the destructor kills and reaps one that is still running.
class Process {
 public:
  // The child starts with default signal handling and an empty signal mask.
  static Result<Process> spawn(const Command& command);

  Process() = default;
  Process(Process&& other) noexcept { *this = std::move(other); }
  Process& operator=(Process&& other) noexcept;
  ~Process() { kill_and_reap(); }

  pid_t pid() const { return pid_; }

  // Becomes readable when the child ends.
  int exit_event() const { return pidfd_.get(); }

  void signal(int number) const;

  // The status as a shell gives it. Fails with ETIMEDOUT if the child outlives the deadline.
  Result<int> wait(Deadline deadline = no_deadline);

 private:
  void kill_and_reap();

  pid_t pid_ = -1;
  Fd pidfd_;
  std::optional<int> status_;
};

// The exit code from a wait() status, or 128 + N after signal N.
int shell_status(int wait_status);

// Runs a program to its end and returns its standard output. If it fails, so does this, with its stderr.
Result<std::string> run_for_output(const std::vector<std::string>& argv,
                                   std::size_t limit = std::size_t{1} << 24);

// Replaces this process; returns only if it cannot.
Failure exec(const std::vector<std::string>& argv);

// Looks in PATH, then in the sbin folders that an ordinary user's PATH lacks.
std::optional<std::string> find_program(const std::string& name);

// Empty if the variable is unset or empty.
std::optional<std::string> environment_variable(const std::string& name);

// The null-terminated array that exec takes. It points into `strings`.
std::vector<char*> c_strings(const std::vector<std::string>& strings);

}  // namespace mayfly
