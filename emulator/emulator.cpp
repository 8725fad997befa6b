#include "emulator/emulator.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "emulator/machine.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/signals.h"
#include "lib/base/terminal.h"
#include "lib/base/text.h"
#include "lib/base/wire.h"

namespace mayfly::emulator {
namespace {

// Where /usr is merged, those after /opt are symlinks into it.
constexpr std::array system_folders = {"/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib64"};

bool is_the_emulated_hosts_own(const std::string& path) {
  return path == "/" || path == "/dev" || path == "/run" || is_within(path, "/proc") ||
         is_within(path, "/sys");
}

// The path without symlinks. The name that the caller used must work inside too.
Result<std::string> resolve(const std::string& path, LaunchRequest& request) {
  std::string real = TRY(real_path(path));
  if (path.starts_with('/') && path != real) request.aliases.push_back({path, real});
  return real;
}

Result<> add_mount(const std::string& path, Mount::Kind kind, LaunchRequest& request) {
  const std::string real = TRY(resolve(path, request));
  if (is_the_emulated_hosts_own(real)) {
    return with_hint(fail("cannot share {}: the emulated host has its own", real),
                     "share, or start in, a folder that holds only what the command needs");
  }
  struct stat status {};
  TRY(check(::stat(real.c_str(), &status), "cannot share {}", path));
  if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) {
    return fail("cannot share {}: it is neither a folder nor a regular file", path);
  }
  request.mounts.push_back({real, kind, S_ISREG(status.st_mode)});
  return {};
}

// Sorts parents first. Of one path given twice the writable wins. A mount that its parent makes
// needless is left out, as rename() and link() would fail across it.
std::vector<Mount> simplify(std::vector<Mount> wanted) {
  std::ranges::sort(wanted, [](const Mount& a, const Mount& b) {
    return std::tie(a.path, b.kind) < std::tie(b.path, a.kind);
  });
  std::vector<Mount> mounts;
  std::string previous;
  for (const Mount& mount : wanted) {
    if (std::exchange(previous, mount.path) == mount.path) continue;
    const auto parent = std::find_if(mounts.rbegin(), mounts.rend(),
                                     [&](const Mount& outer) { return is_within(mount.path, outer.path); });
    if (parent == mounts.rend() || parent->kind != mount.kind) mounts.push_back(mount);
  }
  return mounts;
}

// Decides which of the real host's files the emulated one sees: the request's mounts, aliases and directory.
Result<> lay_out(const Job& job, const Install& install, LaunchRequest& request) {
  for (const std::string folder : system_folders) {
    if (exists(folder)) TRY(add_mount(folder, Mount::Kind::system, request));
  }
  // Not the whole prefix, which may be ~/.local.
  for (const std::string& folder : {install.prefix + "/bin", install.prefix + "/lib/mayfly"}) {
    TRY(add_mount(folder, Mount::Kind::installed, request));
  }
  for (const Share& share : job.shares) {
    TRY(add_mount(share.path, share.writable ? Mount::Kind::writable : Mount::Kind::read_only, request));
  }
  request.mounts = simplify(std::move(request.mounts));
  const std::string directory = job.directory.empty() ? "/" : TRY(absolute_path(job.directory));
  request.directory = resolve(directory, request).value_or(directory);
  return {};
}

bool outputs_are_one_file() {
  struct stat out {};
  struct stat err {};
  return ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &err) == 0 && out.st_dev == err.st_dev &&
         out.st_ino == err.st_ino;
}

mode_t current_umask() {
  const mode_t mask = ::umask(077);
  ::umask(mask);
  return mask;
}

Result<LaunchRequest> make_request(const Job& job, const Install& install) {
  if (job.command.empty()) return fail("there is no command to run");
  LaunchRequest request{.settings = {.umask = current_umask(),
                                     .window = pack_window(window_size()),
                                     .network = job.needs_network_card(),
                                     .terminal = job.terminal,
                                     .one_output = outputs_are_one_file()},
                        .seed = random_bytes(32),
                        .modules = install.file("emulator/modules"),
                        .command = job.command,
                        .env = job.env,
                        .files = job.files};
  for (const std::string setting : {"MAYFLY_EMULATED=1", "MAYFLY_RUN_DIR=/run/mayfly"}) {
    const std::string name = setting.substr(0, setting.find('=') + 1);
    std::erase_if(request.env, [&](const std::string& given) { return given.starts_with(name); });
    request.env.push_back(setting);
  }
  TRY(lay_out(job, install, request));
  return request;
}

// A stream that the caller has closed is an empty one.
Fd copy_of(int fd) { return Fd(::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)); }

// The caller's side of one machine's run.
class Session {
 public:
  Session(const Job& job, Ports ports, const Signals& signals)
      : job_(job), signals_(signals), connection_(std::move(ports)) {}

  bool started() const { return started_; }

  Result<int> run(LaunchRequest& request, bool is_ready) {
    connection_.deliver_to(STDOUT_FILENO, copy_of(STDOUT_FILENO));
    connection_.deliver_to(STDERR_FILENO, copy_of(STDERR_FILENO));
    if (is_ready) send_request(request);
    const Deadline boot_deadline = after(boot_timeout);
    while (!status_ || !connection_.all_delivered()) {
      const auto messages =
          TRY(started_ ? step_with_heartbeat() : connection_.step(signals_.fd(), boot_deadline));
      for (const Message& message : messages) {
        if (message.kind == Message::Kind::ready) send_request(request);
        if (message.kind == Message::Kind::started) attach_input();
        if (message.kind == Message::Kind::exited) status_ = static_cast<int>(message.value);
      }
      while (const auto signal = signals_.take()) {
        if (!pass_on(*signal)) return 128 + static_cast<int>(signal->ssi_signo);
      }
    }
    return *status_;
  }

 private:
  // While the emulated host runs a guest, QEMU can miss one of its timer interrupts. The host sets each timer
  // from the interrupt of the one before, so it would then sleep for good. Any other interrupt makes QEMU
  // deliver the missed one.
  Result<std::vector<Message>> step_with_heartbeat() {
    if (!status_ && Clock::now() >= next_heartbeat_) {
      connection_.send({Message::Kind::heartbeat});
      next_heartbeat_ = after(std::chrono::milliseconds(500));
    }
    auto messages = connection_.step(signals_.fd(), status_ ? no_deadline : next_heartbeat_);
    if (!messages && messages.error().errnum == ETIMEDOUT) return std::vector<Message>();
    return messages;
  }

  void send_request(LaunchRequest& request) {
    request.settings.clock_ns = unix_time_ns();
    const std::string encoded = wire::encode(request);
    connection_.send({.kind = Message::Kind::request, .value = encoded.size()}, encoded);
  }

  // Called only once the command has started, so that Ctrl-C can stop a boot and a failed boot reads no
  // input.
  void attach_input() {
    started_ = true;
    if (job_.terminal && job_.stdin_open) raw_terminal_.emplace(STDIN_FILENO);
    if (job_.terminal) send_window();
    connection_.send_from(STDIN_FILENO, job_.stdin_open ? copy_of(STDIN_FILENO) : Fd());
  }

  void send_window() {
    connection_.send({.kind = Message::Kind::resize, .value = pack_window(window_size())});
  }

  // False if there is no command to take the signal, which then ends the run.
  bool pass_on(const signalfd_siginfo& signal) {
    if (signal.ssi_signo == SIGPIPE)
      return true;  // the write has failed too, and the connection tells the command
    if (signal.ssi_signo == SIGWINCH) {
      if (started_ && job_.terminal) send_window();
      return true;
    }
    if (!started_ || status_) return false;
    // One that the kernel sent came from a terminal, which addresses a whole process group.
    const auto kind = signal.ssi_code == SI_KERNEL ? Message::Kind::group_signal : Message::Kind::signal;
    connection_.send({.kind = kind, .value = signal.ssi_signo});
    return true;
  }

  const Job& job_;
  const Signals& signals_;
  Connection connection_;
  std::optional<RawTerminal> raw_terminal_;
  bool started_ = false;
  Deadline next_heartbeat_;
  std::optional<int> status_;
};

}  // namespace

Result<std::string> check_installed() {
  const Install install = TRY(Install::find());
  const Job job;
  const std::vector<Mount> no_mounts;
  const Machine::Setup setup{install, job, no_mounts};
  TRY(Machine::fingerprint(setup));
  for (const std::string name : {"vmlinuz", "early.cpio", "modules"}) {
    if (const auto found = real_path(install.file("emulator/" + name)); !found) {
      return with_hint(Failure(found.error()), install.how_to_repair());
    }
  }
  if (open_saved_state(setup)) return "resumes from a saved state";
  return fmt::format("boots each time; `{} prepare` saves a state",
                     shell_quote(install.file("mayfly-emulator")));
}

Result<int> run(const Job& job) {
  const Install install = TRY(Install::find());
  LaunchRequest request = TRY(make_request(job, install));
  const Signals signals = TRY(Signals::hold({SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH, SIGPIPE}));
  Machine::Setup setup{install, job, request.mounts};
  // QEMU refuses a saved state that is damaged or that its firmware no longer fits. Booting still works.
  for (Fd saved = open_saved_state(setup);; saved.reset()) {
    setup.saved_state = saved.get();
    Machine machine = TRY(Machine::start(setup));
    Session session(job, machine.take_ports(), signals);
    auto status = session.run(request, static_cast<bool>(saved));
    if (status || (status.error().errnum != EPIPE && status.error().errnum != ETIMEDOUT)) return status;
    if (session.started()) return machine.failure("the emulated host stopped before the command ended");
    if (!saved || !machine.qemu_failed()) return machine.failure("the emulated host did not start");
  }
}

}  // namespace mayfly::emulator
