#include "jailer/supervisor.h"

#include <linux/sched.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/text.h"

namespace mayfly::jailer {
namespace {

constexpr int signal_status_base = 128;

// No event says that a descriptor has ceased to be readable, so it is looked at this often.
constexpr int stopped_interval_ms = 50;

// Bytes written to a lifeline mean nothing: only its closing counts.
pollfd watch_lifeline(int lifeline) { return {.fd = lifeline, .events = POLLRDHUP}; }

Result<> wait_for_any(std::span<pollfd> watched, int timeout_ms = -1) {
  TRY(check(TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), timeout_ms)), "cannot wait"));
  return {};
}

// Whether the process catches, blocks or ignores the signal. If not, the kernel drops it for a PID 1.
bool has_plan_for(pid_t pid, int signal) {
  const std::string status = read_file(fmt::format("/proc/{}/status", pid)).value_or("");
  for (const auto line : split_lines(status)) {
    if (!line.starts_with("SigCgt:") && !line.starts_with("SigBlk:") && !line.starts_with("SigIgn:"))
      continue;
    const std::string mask(line.substr(line.find(':') + 1));
    if ((std::strtoull(mask.c_str(), nullptr, 16) >> (signal - 1) & 1) != 0) return true;
  }
  return false;
}

}  // namespace

Result<Signals> hold_signals() {
  // If this were ignored, the kernel would discard the program's status.
  ::signal(SIGCHLD, SIG_DFL);
  return Signals::hold({SIGINT, SIGTERM, SIGQUIT, SIGHUP});
}

// The child starts inside the cgroup, because moving it there afterwards would wait for an RCU grace period.
Result<Child> Child::fork_into(int cgroup) {
  int pidfd = -1;
  clone_args arguments{.flags = CLONE_NEWPID | CLONE_NEWNS | CLONE_PIDFD,
                       .pidfd = reinterpret_cast<std::uintptr_t>(&pidfd),
                       .exit_signal = SIGCHLD};
  if (cgroup >= 0) {
    arguments.flags |= CLONE_INTO_CGROUP;
    arguments.cgroup = cgroup;
  }
  Child child;
  child.pid_ = static_cast<pid_t>(
      TRY(check(::syscall(SYS_clone3, &arguments, sizeof arguments),
                "cannot start a process in new namespaces{}", cgroup >= 0 ? " and the jail's cgroup" : "")));
  child.pidfd_.reset(pidfd);
  return child;
}

Child::~Child() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  (void)reap();
}

Result<> Child::await_exec(int channel, int lifeline) const {
  std::array watched{pollfd{.fd = channel, .events = POLLIN}, watch_lifeline(lifeline)};
  TRY(wait_for_any(watched));
  if (watched[0].revents == 0) return {};
  std::array<char, 8192> said{};
  const std::size_t size = TRY(read_some(channel, said));
  if (size > 0) return fail("{}", std::string_view(said.data(), size));
  return {};
}

Result<int> Child::supervise(const Signals& signals, int lifeline, int stop) {
  std::array watched{pollfd{.fd = pidfd_.get(), .events = POLLIN}, watch_lifeline(lifeline),
                     pollfd{.fd = signals.fd(), .events = POLLIN}, pollfd{.fd = stop, .events = POLLIN}};
  int fatal_signal = 0;
  bool is_stopped = false;
  while (fatal_signal == 0) {
    watched[3].fd = is_stopped ? -1 : stop;
    TRY(wait_for_any(watched, is_stopped ? stopped_interval_ms : -1));
    if (watched[0].revents != 0) return reap();
    if (watched[1].revents != 0) {
      fatal_signal = SIGKILL;
      continue;
    }
    const bool must_stop = stop >= 0 && wait_for(stop, POLLIN, Clock::now()).has_value();
    if (std::exchange(is_stopped, must_stop) != must_stop) ::kill(pid_, must_stop ? SIGSTOP : SIGCONT);
    const auto received = signals.take();
    if (!received) continue;
    const int number = static_cast<int>(received->ssi_signo);
    if (has_plan_for(pid_, number)) {
      ::kill(pid_, number);
    } else {
      fatal_signal = number;
    }
  }
  ::kill(pid_, SIGKILL);
  const int status = TRY(reap());
  return status == signal_status_base + SIGKILL ? signal_status_base + fatal_signal : status;
}

Result<int> Child::reap() {
  const pid_t pid = std::exchange(pid_, 0);
  int status = 0;
  TRY(check(TEMP_FAILURE_RETRY(::waitpid(pid, &status, 0)), "cannot wait for the program"));
  return shell_status(status);
}

}  // namespace mayfly::jailer
