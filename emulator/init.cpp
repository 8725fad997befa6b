#include "emulator/init.h"

#include <linux/random.h>
#include <pty.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "emulator/connection.h"
#include "emulator/launch_request.h"
#include "lib/base/bytes.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/signals.h"
#include "lib/base/wire.h"

namespace mayfly::emulator {
namespace {

std::string in_run_folder(const std::string& name) { return "/run/emulator/" + name; }

Result<> mount_on(const std::string& target, const std::string& source, const char* type, unsigned long flags,
                  const std::string& options = "") {
  TRY(check(::mount(source.c_str(), target.c_str(), type, flags, options.c_str()), "cannot mount {}",
            target));
  return {};
}

// With cache=loose, 9p keeps what it has read and never checks it again. With cache=readahead it looks every
// name up anew, and so sees changes made on the real host. No mode that caches writes is safe: in Linux 6.12,
// a stat() of a file that is being written then sets its size back, and what was cached past that is lost.
Result<> mount_9p(std::size_t index, Mount::Kind kind, const std::string& target) {
  const bool never_changes = kind == Mount::Kind::system || kind == Mount::Kind::installed;
  TRY(make_directories(target, 0755));
  return mount_on(target, share_tag(index), "9p", kind == Mount::Kind::writable ? 0 : MS_RDONLY,
                  fmt::format("trans=virtio,version=9p2000.L,msize=512000,cache={}",
                              never_changes ? "loose" : "readahead"));
}

Result<> mount_overlay(std::size_t index, const Mount& mount) {
  const std::string layers = in_run_folder(share_tag(index));
  TRY(mount_9p(index, mount.kind, layers + "/lower"));
  for (const auto& folder : {layers + "/upper", layers + "/work", mount.path})
    TRY(make_directories(folder, 0755));
  return mount_on(mount.path, "overlay", "overlay", 0,
                  fmt::format("lowerdir={0}/lower,upperdir={0}/upper,workdir={0}/work", layers));
}

Result<> mount_file(std::size_t index, const Mount& mount) {
  const std::string parent = in_run_folder(share_tag(index));
  TRY(mount_9p(index, mount.kind, parent));
  TRY(make_directories(parent_path(mount.path), 0755));
  if (!exists(mount.path)) TRY(write_file(mount.path, ""));
  TRY(mount_on(mount.path, parent + "/" + file_name(mount.path), nullptr, MS_BIND));
  TRY(check(::umount2(parent.c_str(), MNT_DETACH), "cannot hide the folder of {}", mount.path));
  return {};
}

Result<> mount_share(std::size_t index, const Mount& mount) {
  if (mount.kind == Mount::Kind::system) return mount_overlay(index, mount);
  return mount.is_file ? mount_file(index, mount) : mount_9p(index, mount.kind, mount.path);
}

// Best effort. If a share already holds this symlink, it may lead through folders that are not shared; then
// only the real path works inside.
void add_alias(const Alias& alias) {
  if (exists(alias.path) || !make_directories(parent_path(alias.path), 0755)) return;
  std::string path = alias.path;
  while (path.ends_with('/')) path.pop_back();
  [[maybe_unused]] const int ignored = ::symlink(alias.target.c_str(), path.c_str());
}

// Bind-mounts over resolv.conf, because if /etc is a share, writing to it would change the real host's file.
Result<> use_emulated_resolver() {
  const std::string file = "/etc/resolv.conf";
  TRY(write_file(in_run_folder("resolv.conf"), "nameserver 10.0.2.3\n", 0644));
  if (!exists(file)) {
    ::unlink(file.c_str());  // a link into the real host's /run
    TRY(write_file(file, "", 0644));
  }
  return mount_on(file, in_run_folder("resolv.conf"), nullptr, MS_BIND);
}

// pivot_root() does not work from an initramfs, and after a plain chroot() no user namespace can be created.
// Moving the new root over / before the chroot() avoids both problems.
Result<> leave_initramfs() {
  TRY(check(::chdir("/root"), "cannot enter the new root"));
  TRY(mount_on("/", ".", nullptr, MS_MOVE));
  TRY(check(::chroot("."), "cannot enter the new root"));
  return {};
}

// Leaves the initramfs for the root that early.sh began, and ends up in the request's directory.
Result<> assemble_root(const LaunchRequest& request) {
  TRY(leave_initramfs());
  TRY(make_directories(in_run_folder("")));
  for (std::size_t index = 0; index < request.mounts.size(); ++index)
    TRY(mount_share(index, request.mounts[index]));
  for (const Alias& alias : request.aliases) add_alias(alias);
  TRY(make_directories("/lib/modules", 0755));
  TRY(mount_on("/lib/modules", request.modules, nullptr, MS_BIND));
  if (request.settings.network) TRY(use_emulated_resolver());
  if (!exists(request.directory)) TRY(make_directories(request.directory, 0755));
  TRY(check(::chdir(request.directory.c_str()), "cannot enter {}", request.directory));
  return {};
}

// The command's standard streams, and the terminal behind them if there is one.
struct Streams {
  std::array<Fd, stream_count> inner;
  Fd terminal;
};

Result<Streams> connect_terminal(const LaunchRequest& request, Connection& connection) {
  int master = -1;
  int slave = -1;
  const winsize window = unpack_window(request.settings.window);
  TRY(check(::openpty(&master, &slave, nullptr, nullptr, &window), "cannot open a terminal"));
  Streams streams{.terminal = Fd(master)};
  const Fd inner(slave);
  for (Fd& fd : streams.inner) fd = TRY(duplicate(slave));
  TRY(set_nonblocking(master));
  // A terminal's input ends with Ctrl-D: one to finish a line, one more for the end of the file.
  connection.deliver_to(STDIN_FILENO, TRY(duplicate(master)), "\x04\x04");
  connection.send_from(STDOUT_FILENO, TRY(duplicate(master)));
  connection.send_from(STDERR_FILENO, Fd());
  return streams;
}

Result<Streams> connect_pipes(const LaunchRequest& request, Connection& connection) {
  Streams streams;
  Pipe input = TRY(make_pipe());
  TRY(set_nonblocking(input.write_end.get()));
  connection.deliver_to(STDIN_FILENO, std::move(input.write_end));
  streams.inner[STDIN_FILENO] = std::move(input.read_end);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    Pipe output = TRY(make_pipe());
    connection.send_from(stream, std::move(output.read_end));
    streams.inner.at(stream) = std::move(output.write_end);
  }
  if (request.settings.one_output)
    streams.inner[STDERR_FILENO] = TRY(duplicate(streams.inner[STDOUT_FILENO].get()));
  return streams;
}

[[noreturn]] void become_command(const LaunchRequest& request, const Streams& streams) {
  ::setsid();
  for (int fd = 0; fd < stream_count; ++fd) ::dup2(streams.inner.at(fd).get(), fd);
  ::closefrom(stream_count);
  if (streams.terminal) ::ioctl(STDIN_FILENO, TIOCSCTTY, 0);
  ::umask(request.settings.umask);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  auto env = c_strings(request.env);
  environ = env.data();
  const Error error = exec(request.command).value();
  report("mayfly", error);
  ::_exit(error.errnum == ENOENT ? 127 : 126);
}

void apply_message(const Message& message, pid_t command, const Fd& terminal) {
  const int number = static_cast<int>(message.value);
  if (message.kind == Message::Kind::signal) ::kill(command, number);
  if (message.kind == Message::Kind::group_signal) ::kill(-command, number);
  // Nothing like SIGPIPE tells a terminal's writer that nobody is reading.
  if (message.kind == Message::Kind::stream_refused && terminal) ::kill(-command, SIGHUP);
  if (message.kind == Message::Kind::resize && terminal) {
    const winsize window = unpack_window(message.value);
    ::ioctl(terminal.get(), TIOCSWINSZ, &window);
  }
}

// Reaps whatever has ended, orphans too, and returns the command's status if it was among them.
std::optional<int> reap(pid_t command) {
  std::optional<int> found;
  int status = 0;
  for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    if (pid == command) found = shell_status(status);
  }
  return found;
}

// What the command left running would hold its streams open, and its files unwritten.
void end_everything_else() {
  ::kill(-1, SIGKILL);
  while (::wait(nullptr) > 0) continue;
  ::sync();
}

// Runs the command, relays its streams and reports its status. It returns only on a failure, since the caller
// ends the machine once it has everything.
Result<> run_command(const LaunchRequest& request, Connection& connection) {
  const Signals signals = TRY(Signals::hold({SIGCHLD}));
  Streams streams = TRY(request.settings.terminal ? connect_terminal(request, connection)
                                                  : connect_pipes(request, connection));
  const pid_t command = TRY(check(::fork(), "cannot start the command"));
  if (command == 0) become_command(request, streams);
  streams.inner = {};
  connection.send({Message::Kind::started});
  for (;;) {
    const auto messages = TRY(connection.step(signals.fd()));
    for (const Message& message : messages) apply_message(message, command, streams.terminal);
    if (!signals.take()) continue;
    if (const auto status = reap(command)) {
      end_everything_else();
      connection.send({.kind = Message::Kind::exited, .value = static_cast<std::uint64_t>(*status)});
    }
  }
}

Result<> run_early(const std::string& stage) {
  TRY(run_for_output({"/early.sh", stage}));
  return {};
}

// The ports appear a moment after their driver does.
Result<Fd> open_port(int port) {
  const std::string path = fmt::format("/dev/vport0p{}", port + 1);
  while (!exists(path)) ::poll(nullptr, 0, 10);
  return open_file(path, O_RDWR);
}

// Until QEMU has said that a port is connected, a read finds it ended but a write waits.
// So each port that is read here is first written to.
Result<Ports> open_ports() {
  Ports ports;
  for (int port = 0; port <= control_port; ++port) ports.at(port) = TRY(open_port(port));
  for (const int port : {STDIN_FILENO, control_port}) {
    TRY(write_all(ports.at(port).get(), bytes_of(Message{Message::Kind::ready})));
  }
  return ports;
}

// The saved state is taken while init waits here, so a resumed machine goes on from this point.
Result<LaunchRequest> receive_request(int control) {
  Message header{};
  TRY(read_exact(control, writable_bytes_of(header)));
  std::string bytes(header.value, '\0');
  TRY(read_exact(control, bytes));
  return wire::decode<LaunchRequest>(bytes);
}

// Machines resumed from one state would otherwise share its time and its random numbers.
Result<> catch_up(const LaunchRequest& request) {
  const timespec now{request.settings.clock_ns / std::nano::den, request.settings.clock_ns % std::nano::den};
  TRY(check(::clock_settime(CLOCK_REALTIME, &now), "cannot set the clock"));
  const Fd random = TRY(open_file("/dev/urandom", O_WRONLY));
  TRY(write_all(random.get(), request.seed));
  TRY(check(::ioctl(random.get(), RNDRESEEDCRNG), "cannot reseed the kernel"));
  return {};
}

Result<> serve() {
  TRY(check(::mount("dev", "/dev", "devtmpfs", 0, nullptr), "cannot mount /dev"));
  const rlimit systemds_open_files{1024, 524288};
  ::setrlimit(RLIMIT_NOFILE, &systemds_open_files);
  TRY(run_early("boot"));
  Ports ports = TRY(open_ports());
  const LaunchRequest request = TRY(receive_request(ports[control_port].get()));
  TRY(catch_up(request));
  if (request.settings.network) TRY(run_early("connect"));
  TRY(assemble_root(request));
  for (const auto& [path, content] : request.files) TRY(write_file(path, content, 0644));
  for (const Fd& port : ports) TRY(set_nonblocking(port.get()));
  Connection connection(std::move(ports));
  return run_command(request, connection);
}

}  // namespace

// The caller shows the console's last lines when the machine stops.
void run_init() {
  report("init", serve().error());
  ::tcdrain(STDERR_FILENO);
  ::reboot(RB_AUTOBOOT);
  ::_exit(1);
}

}  // namespace mayfly::emulator
