// `mayfly mcp`: its options, and the pool of its own that it starts if it is given none.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "cli/commands/commands.h"
#include "cli/commands/run.h"
#include "cli/mcp/tools.h"
#include "cli/streams.h"
#include "lib/program/program.h"
#include "workspace/git/names.h"

namespace mayfly::cli {
namespace {

// A private pool, whose socket has no name in any folder. If this process is killed, the pool lives on just
// long enough to write the changes back.
class PrivatePool {
 public:
  Result<PoolClient> start(const Spec& spec) {
    TRY(check_kvm());
    const Install install = TRY(Install::find());
    const Home home = TRY(Home::open());
    TRY(rootfs::open_image(home, install, spec.image));
    HiddenSocket socket = TRY(HiddenSocket::create(home, TRY(LiveId::create(home))));
    Pipe lifeline = TRY(make_pipe());
    process_ = TRY(Process::spawn({
        .argv = {TRY(installed(install.program("mayfly-pool"))), "--warm=0", "--socket=fd:3",
                 "--lifeline-fd=4"},
        .fds = {-1, -1, STDERR_FILENO, socket.listener.get(), lifeline.read_end.get()},
        .new_session = true,
    }));
    handle_ = std::move(socket.handle);
    lifeline_ = std::move(lifeline.write_end);
    return PoolClient(fmt::format("/proc/self/fd/{}", handle_.get()));
  }

  ~PrivatePool() {
    lifeline_.reset();
    (void)process_.wait();
  }

 private:
  Process process_;
  Fd handle_;
  Fd lifeline_;
};

// A mount that the agent works in is live, unless a setting says otherwise what becomes of its changes.
Result<std::vector<Assignment>> with_live_by_default(std::vector<Assignment> given) {
  const auto decides = [](const Assignment& one) {
    return workspace::among(one.setting->key, "live sync_every discard changes_to from");
  };
  const Spec spec = TRY(make_spec(given));
  if (std::ranges::any_of(spec.workspace.mounts, &MountSpec::writable) &&
      std::ranges::none_of(given, decides))
    given.push_back({&setting_for("live"), "true", "--live"});
  return given;
}

// MCP clients kill a server that is slow to end. So the work goes on in a child, which takes its parent's
// death as SIGTERM. This returns nothing in the child, and the child's status in the parent, which passes
// signals on.
Result<std::optional<int>> continue_in_child() {
  sigset_t signals, before;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) sigaddset(&signals, signal);
  ::sigprocmask(SIG_BLOCK, &signals, &before);
  const pid_t parent = ::getpid();
  const pid_t child = TRY(check(::fork(), "cannot start a process"));
  if (child == 0) {
    ::setsid();
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    ::sigprocmask(SIG_SETMASK, &before, nullptr);
    if (::getppid() != parent) ::raise(SIGTERM);
    return std::nullopt;
  }
  for (int status = 0;;) {
    const int signal = ::sigwaitinfo(&signals, nullptr);
    if (signal > 0 && signal != SIGCHLD) ::kill(child, signal);
    if (::waitpid(child, &status, WNOHANG) == child) return shell_status(status);
  }
}

}  // namespace

Result<int> mcp_command(const Words& words) {
  Arguments arguments(
      "mayfly mcp [OPTIONS]",
      "Serve the Model Context Protocol on standard input and output, with tools to run commands\n"
      "and Python, and to edit files, in one sandbox. These options are its policy, which no tool can "
      "change.\n"
      "The sandbox ends with the connection, and its changes are written back. It also ends when no tool\n"
      "has been called for --idle-timeout. Without that and --timeout, they are 10m and 4h.",
      "  mayfly mcp -v ~/project:/work:rw -w /work --allow-host @pypi:read --timeout 2h\n");
  RunOptions options;
  PoolClient pool;
  options.settings.declare(arguments);
  pool.declare(arguments);
  arguments.flag("--emulate", options.emulate, "Run on an emulated KVM host: slow, and no hardware boundary");
  TRY(arguments.parse(words, 0));
  RunPlan plan = TRY(
      RunPlan::make({"mcp"}, options, TRY(with_live_by_default(TRY(options.settings.assignments()))), {}));
  plan.is_server = true;
  const bool has_pool = TRY(pool.is_chosen(options.emulate));
  // A local pool writes back by itself if this process is killed. In the other cases this process has to.
  if (options.emulate || (has_pool && pool.is_remote())) {
    if (const auto status = TRY(continue_in_child())) return *status;
  }
  if (options.emulate) return run_emulated(plan);

  const Signals signals = TRY(Signals::hold({SIGINT, SIGTERM, SIGHUP}));
  PrivatePool own;
  if (has_pool) {
    TRY(TRY(pool.open(api::list_sandboxes())).receive([](std::string_view) { return Result<>(); }));
  } else {
    pool = TRY(own.start(plan.spec));
  }
  Workbench bench(pool, plan, plan.spec.idle_timeout);
  SandboxTools tools(bench);
  TRY(serve_mcp(tools, signals));
  Words notes;
  const auto complete = bench.close(notes);
  for (const auto& note : notes) tell_user(note);
  if (!complete) {
    return with_hint(Failure(complete.error()),
                     "the sandbox ends with this connection, so the pool tries again with its reserve; "
                     "`mayfly log` tells how that went");
  }
  return *complete ? 0 : failure_status;
}

}  // namespace mayfly::cli
