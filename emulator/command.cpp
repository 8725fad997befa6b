#include "emulator/command.h"

#include <pty.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base/process.h"
#include "lib/base/signals.h"

namespace mayfly::emulator {
namespace {

// The command's standard streams, and the terminal behind them if there is one.
struct Streams {
  std::array<Fd, stream_count> inner;
  Fd terminal;
};

Result<Streams> connect_terminal(const LaunchRequest& request, Link& link) {
  int master = -1;
  int slave = -1;
  const winsize window = unpack_window(request.settings.window);
  TRY(check(::openpty(&master, &slave, nullptr, nullptr, &window), "cannot open a terminal"));
  Streams streams{.terminal = Fd(master)};
  const Fd inner(slave);
  for (Fd& fd : streams.inner) fd = TRY(duplicate(slave));
  TRY(set_nonblocking(master));
  // A terminal's input ends with Ctrl-D: one to finish a line, one more for the end of the file.
  link.deliver_to(STDIN_FILENO, TRY(duplicate(master)), "\x04\x04");
  link.send_from(STDOUT_FILENO, TRY(duplicate(master)));
  link.send_from(STDERR_FILENO, Fd());
  return streams;
}

Result<Streams> connect_pipes(const LaunchRequest& request, Link& link) {
  Streams streams;
  Pipe input = TRY(make_pipe());
  TRY(set_nonblocking(input.write_end.get()));
  link.deliver_to(STDIN_FILENO, std::move(input.write_end));
  streams.inner[STDIN_FILENO] = std::move(input.read_end);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    Pipe output = TRY(make_pipe());
    link.send_from(stream, std::move(output.read_end));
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

void obey(const Message& message, pid_t command, const Fd& terminal) {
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

}  // namespace

Result<> run_command(const LaunchRequest& request, Link& link) {
  const Signals signals = TRY(Signals::hold({SIGCHLD}));
  Streams streams =
      TRY(request.settings.terminal ? connect_terminal(request, link) : connect_pipes(request, link));
  const pid_t command = TRY(check(::fork(), "cannot start the command"));
  if (command == 0) become_command(request, streams);
  streams.inner = {};
  link.send({Message::Kind::started});
  for (;;) {
    const auto messages = TRY(link.step(signals.fd()));
    for (const Message& message : messages) obey(message, command, streams.terminal);
    if (!signals.take()) continue;
    if (const auto status = reap(command)) {
      end_everything_else();
      link.send({.kind = Message::Kind::exited, .value = static_cast<std::uint64_t>(*status)});
    }
  }
}

}  // namespace mayfly::emulator
