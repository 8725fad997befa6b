#include "agent/task.h"

#include <linux/sched.h>
#include <pty.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "lib/base/bytes.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/text.h"

namespace mayfly::agent {
namespace {

// Everything the child needs, made beforehand: after a bare clone it must not allocate.
struct Launch {
  const Exec& exec;
  const User& user;
  const Stdio& stdio;
  std::vector<std::string> candidates;
  std::vector<char*> argv;
  std::vector<char*> env;
};

struct ChildFailure {
  enum Step { prepare, enter_directory, execute } step;
  int code;
};

std::optional<std::string_view> find_variable(const std::vector<std::string>& env, std::string_view prefix) {
  for (const std::string_view entry : env) {
    if (entry.starts_with(prefix)) return entry.substr(prefix.size());
  }
  return std::nullopt;
}

std::vector<std::string> candidates_for(const Exec& exec) {
  const std::string& name = exec.argv[0];
  if (name.empty() || name.find('/') != std::string::npos) return {name};
  std::vector<std::string> paths;
  for (const auto folder : split(find_variable(exec.env, "PATH=").value_or(""), ':')) {
    paths.push_back(fmt::format("{}/{}", folder.empty() ? "." : folder, name));
  }
  return paths;
}

Result<Stdio> open_terminal(const Exec& exec, Task& task) {
  task.output = TRY(open_file("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK));
  const int master = task.output.get();
  TRY(check(::unlockpt(master), "cannot unlock a terminal"));
  const winsize size{.ws_row = exec.window.rows, .ws_col = exec.window.columns};
  TRY(check(::ioctl(master, TIOCSWINSZ, &size), "cannot size a terminal"));
  task.input = TRY(duplicate(master));
  Stdio stdio;
  for (Fd& fd : stdio) {
    fd = TRY(own(::ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "cannot open a terminal"));
  }
  return stdio;
}

Result<Stdio> open_pipes(const Exec& exec, Task& task) {
  Pipe in = exec.input ? TRY(make_pipe()) : Pipe{TRY(open_file("/dev/null", O_RDONLY))};
  Pipe out = TRY(make_pipe());
  Pipe err = TRY(make_pipe());
  task.input = std::move(in.write_end);
  task.output = std::move(out.read_end);
  task.errors = std::move(err.read_end);
  for (const Fd* fd : {&task.input, &task.output, &task.errors}) {
    if (*fd) TRY(set_nonblocking(fd->get()));
  }
  return Stdio{std::move(in.read_end), std::move(out.write_end), std::move(err.write_end)};
}

// In the child: drops the agent's signal settings, priority and OOM protection, and becomes the user. It uses
// raw system calls, because glibc's set*id would signal the agent's threads, which the child does not have.
bool become_task(const Launch& launch) {
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::signal(SIGPIPE, SIG_DFL);
  ::setpriority(PRIO_PROCESS, 0, 0);
  ::umask(022);
  const int score = ::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  if (::write(score, "0", 1) != 1 || ::setsid() < 0) return false;
  for (int target = 0; target < 3; ++target) {
    if (::dup2(launch.stdio[target].get(), target) < 0) return false;
  }
  const User& user = launch.user;
  return (!launch.exec.terminal || ::ioctl(0, TIOCSCTTY, 0) == 0) &&
         ::syscall(SYS_setgroups, user.groups.size(), user.groups.data()) == 0 &&
         ::syscall(SYS_setgid, user.gid) == 0 && ::syscall(SYS_setuid, user.uid) == 0;
}

ChildFailure run_child(const Launch& launch) {
  if (!become_task(launch)) return {ChildFailure::prepare, errno};
  if (::chdir(launch.exec.directory.c_str()) != 0) return {ChildFailure::enter_directory, errno};
  int code = ENOENT;
  for (const auto& path : launch.candidates) {
    ::execve(path.c_str(), launch.argv.data(), launch.env.data());
    const int refusal = errno;
    if (::access(path.c_str(), F_OK) != 0) continue;
    // The first executable file is the one that was meant. If it cannot start, no later one runs in its
    // place.
    code = refusal;
    if (refusal != EACCES) break;
  }
  return {ChildFailure::execute, code};
}

Result<Exit> explain(const ChildFailure& failure, const Launch& launch) {
  errno = failure.code;
  const Exec& exec = launch.exec;
  if (failure.step == ChildFailure::prepare) return fail_errno("cannot start the task");
  if (failure.step == ChildFailure::enter_directory) return fail_errno("cannot work in {}", exec.directory);
  const std::string name = exec.argv[0].substr(0, 1000);
  if (failure.code != ENOENT) {
    const char* hint = failure.code == ENOEXEC ? " (it has no #! line, or is built for another machine)" : "";
    return Exit{.status = Exit::cannot_run,
                .complaint = fmt::format("cannot execute {}: {}{}", name, errno_text(failure.code), hint)};
  }
  const bool present = std::any_of(launch.candidates.begin(), launch.candidates.end(), [&](const auto& path) {
    return !path.empty() && exists(path.starts_with('/') ? path : exec.directory + "/" + path);
  });
  return Exit{
      .status = 127,
      .complaint = name + (present ? ": its interpreter is not in the image (or its #! line ends in CRLF)"
                                   : ": command not found")};
}

Result<> make_working_directory(const std::string& path, const User& user) {
  if (exists(path)) return {};
  TRY(make_directories(path, 0755));
  TRY(check(::chown(path.c_str(), user.uid, user.gid), "cannot give {} to the task's user", path));
  return {};
}

}  // namespace

Result<Stdio> open_streams(const Exec& exec, const User& user, Task& task) {
  Stdio stdio = TRY(exec.terminal ? open_terminal(exec, task) : open_pipes(exec, task));
  // The task's user must own its pipes, or it could not open them again through /dev/stdout and the like.
  for (int fd = exec.input ? 0 : 1; fd < 3; ++fd) {
    TRY(check(::fchown(stdio[fd].get(), user.uid, user.gid), "cannot give the task its pipes"));
  }
  return stdio;
}

Result<> start_process(const Exec& exec, const User& user, int cgroup, const Stdio& stdio, Task& task) {
  if (exec.argv.empty()) return fail("no command to run");
  TRY(make_working_directory(exec.directory, user));
  std::vector<std::string> env = exec.env;
  if (!find_variable(env, "HOME=")) env.push_back("HOME=" + user.home);
  const Launch launch{exec, user, stdio, candidates_for(exec), c_strings(exec.argv), c_strings(env)};

  // The task starts inside the cgroup, because moving it there afterwards would wait for an RCU grace period.
  Pipe verdict = TRY(make_pipe());
  int pidfd = -1;
  clone_args arguments{.flags = CLONE_INTO_CGROUP | CLONE_PIDFD,
                       .pidfd = reinterpret_cast<std::uint64_t>(&pidfd),
                       .exit_signal = SIGCHLD,
                       .cgroup = static_cast<std::uint64_t>(cgroup)};
  task.pid = static_cast<pid_t>(
      TRY(check(::syscall(SYS_clone3, &arguments, sizeof arguments), "cannot start the task")));
  if (task.pid == 0) {
    const ChildFailure failure = run_child(launch);
    ::_exit(::write(verdict.write_end.get(), &failure, sizeof failure) < 0 ? 125 : 127);
  }
  task.exit_event.reset(pidfd);
  verdict.write_end.reset();
  ChildFailure failure{};
  if (!read_exact(verdict.read_end.get(), writable_bytes_of(failure))) return {};
  ::waitpid(task.pid, nullptr, 0);
  task.not_run = TRY(explain(failure, launch));
  return {};
}

}  // namespace mayfly::agent
