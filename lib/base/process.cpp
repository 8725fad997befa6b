#include "lib/base/process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "lib/base/text.h"

namespace mayfly {
namespace {

struct SpawnPlan {
  SpawnPlan() {
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
  }
  SpawnPlan(const SpawnPlan&) = delete;
  SpawnPlan& operator=(const SpawnPlan&) = delete;
  ~SpawnPlan() {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  }

  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  std::vector<Fd> moved;
};

Result<> plan_fds(SpawnPlan& plan, const std::vector<int>& fds) {
  const int count = static_cast<int>(fds.size());
  for (int target = 0; target < count; ++target) {
    int source = fds[target];
    if (source < 0) {
      posix_spawn_file_actions_addopen(&plan.actions, target, "/dev/null", O_RDWR, 0);
      continue;
    }
    if (source < target) {  // an earlier step may overwrite it
      plan.moved.push_back(TRY(own(::fcntl(source, F_DUPFD_CLOEXEC, count), "cannot copy a descriptor")));
      source = plan.moved.back().get();
    }
    posix_spawn_file_actions_adddup2(&plan.actions, source, target);
  }
  posix_spawn_file_actions_addclosefrom_np(&plan.actions, count);
  return {};
}

}  // namespace

Result<Process> Process::spawn(const Command& command) {
  SpawnPlan plan;
  TRY(plan_fds(plan, command.fds));
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&plan.attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&plan.attributes, &signals);
  const int session = command.new_session ? POSIX_SPAWN_SETSID : 0;
  posix_spawnattr_setflags(&plan.attributes,
                           static_cast<short>(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | session));

  const auto argv = c_strings(command.argv);
  const auto env = command.env ? c_strings(*command.env) : std::vector<char*>();
  // This keeps a place for the pidfd. A program that started and could not be watched would have to be killed
  // halfway, and a jailer would then leave its folders behind.
  Fd spare = TRY(own(::open("/", O_PATH | O_CLOEXEC), "cannot run {}", command.argv[0]));
  pid_t pid = -1;
  errno = ::posix_spawnp(&pid, argv[0], &plan.actions, &plan.attributes, argv.data(),
                         command.env ? env.data() : environ);
  if (errno != 0) return fail_errno("cannot run {}", command.argv[0]);
  Process process;
  process.pid_ = pid;
  spare.reset();
  process.pidfd_ = TRY(own(::syscall(SYS_pidfd_open, pid, 0), "cannot watch {}", command.argv[0]));
  return process;
}

Process& Process::operator=(Process&& other) noexcept {
  kill_and_reap();
  pid_ = std::exchange(other.pid_, -1);
  pidfd_ = std::move(other.pidfd_);
  status_ = other.status_;
  return *this;
}

void Process::signal(int number) const {
  if (pid_ > 0 && !status_) ::kill(pid_, number);
}

Result<int> Process::wait(Deadline deadline) {
  if (status_) return *status_;
  if (pid_ <= 0) return fail("no process to wait for");
  if (deadline != no_deadline) TRY(wait_for(pidfd_.get(), POLLIN, deadline));
  int status = 0;
  TRY(check(TEMP_FAILURE_RETRY(::waitpid(pid_, &status, 0)), "cannot wait for process {}", pid_));
  status_ = shell_status(status);
  return *status_;
}

void Process::kill_and_reap() {
  if (pid_ <= 0) return;
  signal(SIGKILL);
  (void)wait();
}

int shell_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

Result<std::string> run_for_output(const std::vector<std::string>& argv, std::size_t limit) {
  Pipe output = TRY(make_pipe());
  const Fd errors = TRY(make_memory_file("stderr"));
  Process process = TRY(Process::spawn({.argv = argv, .fds = {-1, output.write_end.get(), errors.get()}}));
  output.write_end.reset();
  std::string text = TRY(read_to_end(output.read_end.get(), limit));
  const int status = TRY(process.wait());
  if (status == 0) return text;
  std::string said(2048, '\0');
  said.resize(std::max<ssize_t>(::pread(errors.get(), said.data(), said.size(), 0), 0));
  return with_hint(fail("{} ended with status {}", argv[0], status), said);
}

Failure exec(const std::vector<std::string>& argv) {
  ::execvp(argv[0].c_str(), c_strings(argv).data());
  return fail_errno("cannot run {}", argv[0]);
}

std::optional<std::string> find_program(const std::string& name) {
  const std::string path = environment_variable("PATH").value_or("/usr/bin:/bin") + ":/usr/sbin:/sbin";
  for (const auto folder : split(path, ':')) {
    std::string candidate = fmt::format("{}/{}", folder, name);
    if (folder.starts_with('/') && ::access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return std::nullopt;
}

std::optional<std::string> environment_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const auto& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace mayfly
