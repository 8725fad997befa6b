#include "agent/relay.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "agent/clock.h"
#include "agent/network.h"
#include "lib/base/process.h"

namespace mayfly::agent {
namespace {

constexpr std::size_t max_remembered_lookups = 1024;

}  // namespace

Relay::Relay(const RelayRequest& request, Task& task, int cgroup)
    : request_(request),
      exec_(request.exec),
      task_(task),
      cgroup_(cgroup),
      socket_(request.socket),
      limits_(request.tasks) {}

Result<> Relay::run() {
  if (request_.command != nullptr) outbox_ = make_frame(Kind::started, encode(task_.pid));
  for (;;) {
    const auto [memory, pids] = limits_.event_files();
    const bool sending = !outbox_.empty();
    const bool held_up = exec_.detached ? request_.command->is_ahead_of_reader() : sending;
    std::array<pollfd, 10> fds{{{socket_, static_cast<short>(POLLIN | (sending ? POLLOUT : 0))},
                                {inbox_.empty() ? -1 : task_.input.get(), POLLOUT},
                                {held_up ? -1 : task_.output.get(), POLLIN},
                                {held_up ? -1 : task_.errors.get(), POLLIN},
                                {held_up ? -1 : task_.results.get(), POLLIN},
                                {memory, POLLPRI},
                                {pids, POLLPRI},
                                {sending || socket_ < 0 ? -1 : request_.lookups, POLLIN},
                                {exec_.detached ? request_.command->adoption_event() : -1, POLLIN},
                                {task_.exit_event.get(), POLLIN}}};
    TRY(check(TEMP_FAILURE_RETRY(::poll(fds.data(), fds.size(), -1)), "cannot wait for the task"));
    const auto& [host, input, output, errors, results, memory_hit, pids_hit, lookups, adoption, end] = fds;
    if (input.revents != 0) feed_input((input.revents & POLLHUP) != 0);
    if (output.revents != 0) collect(task_.output, Kind::output);
    if (errors.revents != 0) collect(task_.errors, Kind::errors);
    if (results.revents != 0) collect(task_.results, Kind::results);
    // A full disk raises no event, so any output on stderr prompts a check, before the task frees the space.
    if ((errors.revents | memory_hit.revents | pids_hit.revents) != 0) collect_limits();
    if (lookups.revents != 0) collect_lookups();
    if (auto exchanged = exchange(host.revents); !exchanged) {
      if (!exec_.detached) return exchanged;
      switch_to(Fd());
    }
    if (Fd adopter = adoption.revents != 0 ? request_.command->take_adopter() : Fd())
      switch_to(std::move(adopter));
    if (end.revents != 0) return {};
  }
}

// Takes one frame if the socket has `events` for that, and sends as much as it will take.
Result<> Relay::exchange(short events) {
  if ((events & ~POLLOUT) != 0) TRY(apply(TRY(reader_.read(socket_))));
  if (outbox_.empty()) return {};
  const ssize_t count = ::write(socket_, outbox_.data(), outbox_.size());
  if (count < 0 && errno != EAGAIN) return fail_errno("cannot send the task's output");
  outbox_.erase(0, std::max<ssize_t>(count, 0));
  return {};
}

// Half a frame of the old connection would garble the new one.
void Relay::switch_to(Fd socket) {
  adopter_ = std::move(socket);
  socket_ = adopter_.get();
  reader_ = FrameReader();
  outbox_.clear();
}

Result<> Relay::finish(const Exit& end) {
  const bool is_late = end.signalled && is_past_deadline();
  const std::string last = is_late ? make_frame(Kind::out_of_time) : make_frame(Kind::exit, encode(end));
  collect_limits();
  collect_lookups();
  for (const auto& [pipe, kind] : {std::pair(&task_.output, Kind::output),
                                   {&task_.errors, Kind::errors},
                                   {&task_.results, Kind::results}}) {
    // FIONREAD reports only a part of what a terminal holds, so for a terminal this upper bound is used.
    int left = 128 << 10;
    if (!exec_.terminal) ::ioctl(pipe->get(), FIONREAD, &left);
    for (ssize_t count = 0; *pipe && left > 0 && (count = collect(*pipe, kind)) > 0;
         left -= static_cast<int>(count)) {
      if (!exec_.detached) TRY(write_all(socket_, std::exchange(outbox_, {})));
    }
  }
  if (request_.command != nullptr) request_.command->end(last);
  const auto sent = write_all(socket_, outbox_ + last);
  return exec_.detached ? Result<>() : sent;
}

void Relay::outlast_children() {
  task_.input.reset();
  task_.results.reset();
  while (task_.output || task_.errors) {
    std::array<pollfd, 2> fds{{{task_.output.get(), POLLIN}, {task_.errors.get(), POLLIN}}};
    ::poll(fds.data(), fds.size(), -1);
    if (fds[0].revents != 0) collect(task_.output, Kind::output);
    if (fds[1].revents != 0) collect(task_.errors, Kind::errors);
    outbox_.clear();
  }
}

Result<> Relay::apply(const Frame& frame) {
  // A cell is only ever interrupted, so that its interpreter keeps its variables.
  if (exec_.cell && (frame.kind == Kind::signal || frame.kind == Kind::kill)) {
    ::kill(-task_.pid, SIGINT);
    return {};
  }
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

void Relay::end_input() {
  input_ended_ = true;
  termios modes{};
  if (exec_.terminal && ::tcgetattr(task_.input.get(), &modes) == 0)
    inbox_ += static_cast<char>(modes.c_cc[VEOF]);
}

// If the task has closed its input, the rest stays in the inbox unacknowledged. The host then runs out of
// input_window and stops sending.
void Relay::feed_input(bool hung_up) {
  const ssize_t count = inbox_.empty() ? 0 : ::write(task_.input.get(), inbox_.data(), inbox_.size());
  if (count > 0) {
    inbox_.erase(0, count);
    if (!input_ended_) outbox_ += make_frame(Kind::input_taken, encode(count));
  }
  if (hung_up || (count < 0 && errno != EAGAIN) || (input_ended_ && inbox_.empty())) task_.input.reset();
}

ssize_t Relay::collect(Fd& pipe, Kind kind) {
  const ssize_t count = ::read(pipe.get(), chunk_.get(), max_chunk_size);
  if (count > 0) {
    const std::string_view bytes(chunk_.get(), count);
    if (request_.command != nullptr && kind != Kind::results) request_.command->add_output(kind, bytes);
    if (!exec_.detached) outbox_ += make_frame(kind, bytes);
  } else if (count == 0 || errno != EAGAIN) {
    // Closing a terminal's last master would hang up on a task that only closed its output.
    Fd ended = std::exchange(pipe, Fd());
    if (exec_.terminal && ended) idle_terminal_ = std::move(ended);
  }
  return count;
}

void Relay::collect_limits() {
  for (const Limit limit : limits_.new_hits()) outbox_ += make_frame(Kind::limit, encode(limit));
}

// A resolver that gets no answer asks again, so each lookup is reported once for a command.
void Relay::collect_lookups() {
  if (request_.lookups < 0) return;
  if (reported_.size() > max_remembered_lookups) reported_.clear();
  for (const Lookup& lookup : failed_lookups(request_.lookups)) {
    const auto [frame, is_new] = reported_.insert(make_frame(Kind::lookup, encode(lookup)));
    if (is_new) outbox_ += *frame;
  }
}

Exit exit_of(int wait_status) {
  return {static_cast<std::uint8_t>(shell_status(wait_status)), WIFSIGNALED(wait_status)};
}

Result<> run_and_relay(const RelayRequest& request, const User& user) {
  const Exec& exec = request.exec;
  const CommandCgroup cgroup(request.tasks);
  Task task;
  Relay relay(request, task, cgroup.get());
  TRY(start_process(exec, user, cgroup.get(), TRY(open_streams(exec, user, task)), task));
  if (task.not_run) return send_frame(request.socket, Kind::exit, encode(*task.not_run));

  const auto relayed = relay.run();
  if (!relayed || !exec.keep_children) (void)empty_cgroup(cgroup.get());
  int status = 0;
  TRY(check(TEMP_FAILURE_RETRY(::waitpid(task.pid, &status, 0)), "cannot wait for the task"));
  TRY(relayed);
  TRY(relay.finish(exit_of(status)));
  relay.outlast_children();
  return {};
}

}  // namespace mayfly::agent
