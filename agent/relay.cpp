#include "agent/relay.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <memory>
#include <set>

#include "agent/cgroups.h"
#include "agent/deadline.h"
#include "agent/lookups.h"
#include "agent/task.h"
#include "base/process.h"

namespace mayfly::agent {
namespace {

constexpr std::size_t max_remembered_lookups = 1024;

// Output is read only while nothing waits to be sent, so a slow host slows the task.
class Relay {
 public:
  Relay(int socket, const Exec& exec, Task& task, int cgroup, LimitWatch& limits, int lookups)
      : socket_(socket), exec_(exec), task_(task), cgroup_(cgroup), limits_(limits), lookups_(lookups) {}

  // Returns when the task's first process has ended.
  Result<> run() {
    for (;;) {
      const auto [memory, pids] = limits_.event_files();
      const bool sending = !outbox_.empty();
      std::array<pollfd, 8> fds{{{socket_, static_cast<short>(POLLIN | (sending ? POLLOUT : 0))},
                                 {inbox_.empty() ? -1 : task_.input.get(), POLLOUT},
                                 {sending ? -1 : task_.output.get(), POLLIN},
                                 {sending ? -1 : task_.errors.get(), POLLIN},
                                 {memory, POLLPRI},
                                 {pids, POLLPRI},
                                 {task_.exit_event.get(), POLLIN},
                                 {sending ? -1 : lookups_, POLLIN}}};
      TRY(check(TEMP_FAILURE_RETRY(::poll(fds.data(), fds.size(), -1)), "cannot wait for the task"));
      if ((fds[0].revents & ~POLLOUT) != 0) TRY(obey(TRY(reader_.read(socket_))));
      if (fds[1].revents != 0) feed_input((fds[1].revents & POLLHUP) != 0);
      if (fds[2].revents != 0) collect(task_.output, Kind::output);
      if (fds[3].revents != 0) collect(task_.errors, Kind::errors);
      // A full disk raises no event, so any output on stderr prompts a check, before the task frees the
      // space.
      if ((fds[3].revents | fds[4].revents | fds[5].revents) != 0) collect_limits();
      if (fds[7].revents != 0) collect_lookups();
      if (fds[6].revents != 0) return {};
      TRY(send_some());
    }
  }

  // Sends what the task left in its pipes, but does not wait for children that hold them open.
  Result<> finish(int wait_status) {
    const bool is_late = WIFSIGNALED(wait_status) && is_past_deadline();
    collect_limits();
    collect_lookups();
    for (const auto& [pipe, kind] : {std::pair(&task_.output, Kind::output), {&task_.errors, Kind::errors}}) {
      // FIONREAD reports only a part of what a terminal holds, so for a terminal this upper bound is used.
      int left = 128 << 10;
      if (!exec_.terminal) ::ioctl(pipe->get(), FIONREAD, &left);
      for (ssize_t count = 0; left > 0 && (count = collect(*pipe, kind)) > 0;
           left -= static_cast<int>(count)) {
        TRY(write_all(socket_, std::exchange(outbox_, {})));
      }
    }
    const Exit end{static_cast<std::uint8_t>(shell_status(wait_status)), WIFSIGNALED(wait_status)};
    return write_all(
        socket_, outbox_ + (is_late ? make_frame(Kind::out_of_time) : make_frame(Kind::exit, encode(end))));
  }

  // Background processes would die of SIGPIPE if no one read what they write.
  void discard_output() {
    while (task_.output || task_.errors) {
      std::array<pollfd, 2> fds{{{task_.output.get(), POLLIN}, {task_.errors.get(), POLLIN}}};
      ::poll(fds.data(), fds.size(), -1);
      if (fds[0].revents != 0) collect(task_.output, Kind::output);
      if (fds[1].revents != 0) collect(task_.errors, Kind::errors);
      outbox_.clear();
    }
  }

 private:
  Result<> obey(const Frame& frame) {
    switch (frame.kind) {
      case Kind::input: inbox_ += frame.payload; break;
      case Kind::input_end: end_input(); break;
      case Kind::signal: ::kill(-task_.pid, TRY(decode<int>(frame.payload))); return {};
      case Kind::kill: return empty_cgroup(cgroup_);
      case Kind::resize: {
        const auto window = TRY(decode<WindowSize>(frame.payload));
        const winsize size{.ws_row = window.rows, .ws_col = window.columns};
        ::ioctl(task_.output.get(), TIOCSWINSZ, &size);
        return {};
      }
      default: return fail("the host sent a message out of turn");
    }
    feed_input(false);
    return {};
  }

  void end_input() {
    input_ended_ = true;
    termios modes{};
    if (exec_.terminal && ::tcgetattr(task_.input.get(), &modes) == 0)
      inbox_ += static_cast<char>(modes.c_cc[VEOF]);
  }

  // If the task has closed its input, the rest stays in the inbox unacknowledged. The host then runs out of
  // input_window and stops sending.
  void feed_input(bool hung_up) {
    const ssize_t count = inbox_.empty() ? 0 : ::write(task_.input.get(), inbox_.data(), inbox_.size());
    if (count > 0) {
      inbox_.erase(0, count);
      if (!input_ended_) outbox_ += make_frame(Kind::input_taken, encode(count));
    }
    if (hung_up || (count < 0 && errno != EAGAIN) || (input_ended_ && inbox_.empty())) task_.input.reset();
  }

  ssize_t collect(Fd& pipe, Kind kind) {
    const ssize_t count = ::read(pipe.get(), chunk_.get(), max_chunk_size);
    if (count > 0) {
      outbox_ += make_frame(kind, {chunk_.get(), static_cast<std::size_t>(count)});
    } else if (count == 0 || errno != EAGAIN) {
      // Closing a terminal's last master would hang up on a task that only closed its output.
      Fd ended = std::exchange(pipe, Fd());
      if (exec_.terminal && ended) idle_terminal_ = std::move(ended);
    }
    return count;
  }

  void collect_limits() {
    for (const Limit limit : limits_.new_hits()) outbox_ += make_frame(Kind::limit, encode(limit));
  }

  // A resolver that gets no answer asks again, so each lookup is reported once for a command.
  void collect_lookups() {
    if (lookups_ < 0) return;
    if (reported_.size() > max_remembered_lookups) reported_.clear();
    for (const Lookup& lookup : failed_lookups(lookups_)) {
      const auto [frame, is_new] = reported_.insert(make_frame(Kind::lookup, encode(lookup)));
      if (is_new) outbox_ += *frame;
    }
  }

  Result<> send_some() {
    if (outbox_.empty()) return {};
    const ssize_t count = ::write(socket_, outbox_.data(), outbox_.size());
    if (count < 0 && errno != EAGAIN) return fail_errno("cannot send the task's output");
    outbox_.erase(0, std::max<ssize_t>(count, 0));
    return {};
  }

  int socket_;
  const Exec& exec_;
  Task& task_;
  int cgroup_;
  LimitWatch& limits_;
  int lookups_;
  std::set<std::string> reported_;
  FrameReader reader_;
  std::string inbox_;
  std::string outbox_;
  bool input_ended_ = false;
  Fd idle_terminal_;
  std::unique_ptr<char[]> chunk_ = std::make_unique_for_overwrite<char[]>(max_chunk_size);
};

}  // namespace

Result<> run_and_relay(int socket, const Exec& exec, const User& user, int tasks, int lookups) {
  const CommandCgroup cgroup(tasks);
  LimitWatch limits(tasks);
  Task task = TRY(start_task(exec, user, cgroup.get()));
  if (task.not_run) return send_frame(socket, Kind::exit, encode(*task.not_run));

  Relay relay(socket, exec, task, cgroup.get(), limits, lookups);
  const auto relayed = relay.run();
  if (!relayed || !exec.keep_children) (void)empty_cgroup(cgroup.get());
  int status = 0;
  TRY(check(TEMP_FAILURE_RETRY(::waitpid(task.pid, &status, 0)), "cannot wait for the task"));
  TRY(relayed);
  TRY(relay.finish(status));
  task.input.reset();
  relay.discard_output();
  return {};
}

}  // namespace mayfly::agent
