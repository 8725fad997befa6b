#include "jailer/jail.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "jailer/cgroup.h"
#include "jailer/filter.h"
#include "jailer/inheritance.h"
#include "jailer/privileges.h"
#include "jailer/root.h"
#include "jailer/supervisor.h"
#include "lib/base/unix_socket.h"

namespace mayfly::jailer {
namespace {

struct Jail {
  const Options& options;
  const Root& root;
  int user_namespace;  // each -1 unless the caller named one
  int network_namespace;
  int null_device;  // -1 unless the program is a daemon
  int channel;      // to the supervisor
};

Result<Fd> open_if_named(const std::string& path, int flags) {
  return path.empty() ? Fd() : open_file(path, flags);
}

// The supervisor sends it once the pid file is written.
Result<Identity> receive_identity(int channel) {
  Identity identity{};
  TRY(read_exact(channel, {reinterpret_cast<char*>(&identity), sizeof identity}));
  return identity;
}

// The PID and mount namespaces came with the process.
Result<> enter_namespaces(const Jail& jail) {
  const int network = jail.network_namespace < 0 ? CLONE_NEWNET : 0;
  TRY(check(::unshare(CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP | network), "cannot create namespaces"));
  if (network == 0) {
    TRY(check(::setns(jail.network_namespace, CLONE_NEWNET), "cannot join the network namespace {}",
              jail.options.netns));
  }
  TRY(check(::sethostname(jail.options.id.data(), jail.options.id.size()), "cannot set the host name"));
  return {};
}

// Leaves the caller's process group and terminal, through which the program could signal processes outside
// its PID namespace.
Result<> leave_session(const Jail& jail) {
  TRY(check(::setsid(), "cannot start a session"));
  for (int fd = 0; jail.null_device >= 0 && fd <= STDERR_FILENO; ++fd) {
    TRY(check(::dup2(jail.null_device, fd), "cannot detach the standard streams"));
  }
  return {};
}

// Has the kernel kill the program when the supervisor dies. A change of ids clears that setting, so this must
// follow drop_privileges(). The poll catches a supervisor that died before the setting was made.
Result<> die_with_supervisor(int channel) {
  TRY(check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "cannot tie the program to its supervisor"));
  pollfd peer{.fd = channel};
  if (::poll(&peer, 1, 0) != 0) return fail("the supervisor has gone");
  return {};
}

std::vector<std::string> command_line(const Jail& jail) {
  std::vector<std::string> argv = {jail.root.program(), "--id", jail.options.id};
  argv.insert(argv.end(), jail.options.program_arguments.begin(), jail.options.program_arguments.end());
  return argv;
}

// Returns only if a step fails.
Result<> confine_and_exec(const Jail& jail) {
  TRY(enter_namespaces(jail));
  TRY(leave_session(jail));
  const Identity identity = TRY(receive_identity(jail.channel));
  TRY(jail.root.pivot_into(identity));
  TRY(limit_resources(jail.options));
  TRY(drop_privileges(identity, jail.user_namespace));
  if (!jail.options.daemonize) TRY(die_with_supervisor(jail.channel));
  reset_signals();
  return exec_under_filter(command_line(jail));
}

[[noreturn]] void become_program(const Jail& jail) {
  const Result<> failed = confine_and_exec(jail);
  (void)write_all(jail.channel, failed.error().message);
  ::_exit(EXIT_FAILURE);
}

// Afterwards exec passes on the standard streams and the kept descriptors, and nothing else.
Result<> drop_inheritance(const Options& options, std::vector<int> own_fds) {
  ::clearenv();
  ::umask(022);
  own_fds.insert(own_fds.end(), options.kept_fds.begin(), options.kept_fds.end());
  return close_other_fds(std::move(own_fds));
}

}  // namespace

Result<int> run_jailed(const Options& options) {
  TRY(check_inherited_fds(options));
  // First, since a namespace may be named as /proc/self/fd/N.
  const Fd user_namespace = TRY(open_if_named(options.userns, O_RDONLY | O_NONBLOCK));
  const Fd network_namespace = TRY(open_if_named(options.netns, O_RDONLY | O_NONBLOCK));
  const Fd lifeline = options.lifeline_fd < 0 ? Fd() : TRY(duplicate(options.lifeline_fd));
  const Fd stop = options.stop_fd < 0 ? Fd() : TRY(duplicate(options.stop_fd));
  TRY(drop_inheritance(options, {user_namespace.get(), network_namespace.get(), lifeline.get(), stop.get()}));

  const uid_t uid = ::geteuid();
  const gid_t gid = ::getegid();
  const Signals signals = TRY(hold_signals());
  const Fd null_device = TRY(open_if_named(options.daemonize ? "/dev/null" : "", O_RDWR));
  Root root = TRY(Root::create(options));
  Cgroup cgroup = TRY(Cgroup::create(options));
  if (uid != 0) TRY(borrow_privileges(user_namespace.get()));

  auto [ours, theirs] = TRY(make_socket_pair());
  Child child = TRY(Child::fork_into(cgroup.fd()));
  if (child.pid() == 0) {
    ours.reset();
    become_program(
        {options, root, user_namespace.get(), network_namespace.get(), null_device.get(), theirs.get()});
  }
  theirs.reset();
  // The supervisor closes its copies, or a peer would see no hang-up when the program closes its own.
  for (const int fd : options.kept_fds) {
    if (fd > STDERR_FILENO) ::close(fd);
  }

  const Identity identity = TRY(choose_identity(options, uid, gid, child.pid()));
  TRY(root.write_pid_file(child.pid()));
  // If the child has failed already, its own message is the one to give.
  (void)send_all(ours.get(), {reinterpret_cast<const char*>(&identity), sizeof identity});
  TRY(child.await_exec(ours.get(), lifeline.get()));
  if (!options.daemonize) return child.supervise(signals, lifeline.get(), stop.get());
  child.keep();
  cgroup.keep();
  root.keep();
  return 0;
}

}  // namespace mayfly::jailer
