#include "sandbox/execution.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <csignal>

namespace mayfly {
namespace {

using namespace std::chrono_literals;
using agent::Kind;

// For a task to act on a signal, and for the agent to send what a killed task had already written.
constexpr Duration grace = 2s;
constexpr Duration request_timeout = 2min;

Stream stream_of(Kind kind) {
  return kind == Kind::output ? Stream::output : kind == Kind::errors ? Stream::errors : Stream::results;
}

}  // namespace

// A command that must stop is signalled (if it was cancelled), then killed, then given up on.
struct Execution::Progress {
  Deadline deadline;
  std::optional<Outcome> verdict;  // stands whatever the agent reports later
  bool killed = false;
  bool sink_failed = false;
  agent::FrameReader reader{agent::max_chunk_size};
};

const char* name_of(Reason reason) {
  constexpr std::array names{"exit", "signal", "timeout", "memory", "cancelled", "error", "paused", "idle"};
  return names.at(static_cast<std::size_t>(reason));
}

Result<std::shared_ptr<Execution>> Execution::start(Fd channel, Kind kind, const agent::Exec& request,
                                                    Deadline deadline, std::string id) {
  const std::string encoded = agent::encode(request);
  if (encoded.size() > agent::max_request_size) return fail("the command and its variables are over 4 MiB");
  auto execution = std::make_shared<Execution>();
  execution->id_ = std::move(id);
  execution->command_ = request.argv;
  execution->is_detached_ = request.detached;
  execution->is_cell_ = request.cell.has_value();
  execution->channel_ = std::move(channel);
  execution->cancelled_ = TRY(make_event());
  execution->deadline_ = deadline;
  TRY(agent::send_frame(execution->channel_.get(), kind, encoded,
                        std::min(deadline, after(request_timeout)) + grace));
  return execution;
}

Result<std::shared_ptr<Execution>> Execution::adopt(Fd channel, std::string id,
                                                    std::vector<std::string> command, int pid,
                                                    Deadline deadline) {
  auto execution = std::make_shared<Execution>();
  execution->id_ = std::move(id);
  execution->command_ = std::move(command);
  execution->is_detached_ = true;
  execution->pid_ = pid;
  execution->channel_ = std::move(channel);
  execution->cancelled_ = TRY(make_event());
  execution->deadline_ = deadline;
  return execution;
}

// The input window is smaller than the buffers on the way, so only a broken agent makes this wait.
Result<> Execution::send(Kind kind, std::string_view payload) {
  const bool is_input = kind == Kind::input || kind == Kind::input_end;
  const Deadline deadline = is_input ? deadline_ : after(grace / 2);
  std::unique_lock lock(send_mutex_, std::defer_lock);
  if (deadline == no_deadline) lock.lock();
  if (!lock && !lock.try_lock_until(deadline)) return fail("the agent reads nothing");
  return agent::send_frame(channel_.get(), kind, payload, deadline);
}

Result<> Execution::send_input(std::string_view bytes) {
  while (!bytes.empty()) {
    const auto chunk = bytes.substr(0, agent::max_chunk_size);
    bytes.remove_prefix(chunk.size());
    std::unique_lock lock(state_mutex_);
    state_changed_.wait(lock,
                        [&] { return ended_ || input_in_flight_ + chunk.size() <= agent::input_window; });
    if (ended_) return fail("the command has ended");
    input_in_flight_ += chunk.size();
    input_.add(chunk);
    lock.unlock();
    TRY(send(Kind::input, chunk));
  }
  return {};
}

void Execution::end_input() { (void)send(Kind::input_end); }

void Execution::resize(agent::WindowSize window) { (void)send(Kind::resize, agent::encode(window)); }

Result<> Execution::signal(int number) { return send(Kind::signal, agent::encode(number)); }

int Execution::await_pid(Deadline deadline) {
  std::unique_lock lock(state_mutex_);
  state_changed_.wait_until(lock, deadline, [&] { return ended_ || pid_ != 0; });
  return pid_;
}

void Execution::cancel(int signal) {
  int none = 0;
  if (cancel_signal_.compare_exchange_strong(none, signal)) signal_event(cancelled_.get());
}

// Takes the next step towards stopping the command. False once there is none left.
bool Execution::escalate(Progress& progress) {
  if (progress.killed) return false;
  progress.deadline = after(grace);
  if (const int signal = cancel_signal_; !progress.verdict && signal > 0) {
    progress.verdict = Outcome{Reason::cancelled, 128 + signal};
    if (signal != SIGKILL) return send(Kind::signal, agent::encode(signal)).has_value();
  }
  if (!progress.verdict) progress.verdict = Outcome{Reason::timeout, timeout_status};
  progress.killed = true;
  return send(Kind::kill).has_value();
}

// Once the command is being stopped, a further cancellation has nothing to add.
WaitLimit Execution::limit_of(const Progress& progress) const {
  return {progress.deadline, progress.verdict ? -1 : cancelled_.get()};
}

Result<agent::Frame> Execution::next_frame(Progress& progress) {
  for (;;) {
    const bool due = Clock::now() >= progress.deadline || (!progress.verdict && cancel_signal_ != 0);
    if (due && !escalate(progress)) return fail("the agent did not stop the command");
    if (!wait_for(channel_.get(), POLLIN, limit_of(progress))) continue;
    // The read is bounded, so a guest cannot put off a cancellation by sending half a frame.
    auto frame = progress.reader.read(channel_.get(), std::min(progress.deadline, after(grace)));
    if (frame || frame.error().errnum != ETIMEDOUT) return frame;
  }
}

void Execution::deliver(const agent::Frame& frame, const OutputSink& sink, Progress& progress) {
  if (progress.sink_failed) return;
  const auto delivered = sink(stream_of(frame.kind), frame.payload, limit_of(progress));
  if (delivered) return;
  progress.sink_failed = true;
  if (!reached_wait_limit(delivered.error())) cancel(delivered.error().errnum == EPIPE ? SIGPIPE : SIGKILL);
}

Result<Outcome> Execution::pump(const OutputSink& sink, const LimitHandler& on_limit,
                                const LookupHandler& on_lookup) {
  Progress progress{.deadline = deadline_};
  bool ran_out_of_memory = false;
  for (;;) {
    const auto frame = next_frame(progress);
    if (!frame) return progress.verdict ? Result<Outcome>(*progress.verdict) : Failure(frame.error());
    switch (frame->kind) {
      case Kind::started: {
        const std::lock_guard lock(state_mutex_);
        pid_ = std::max(TRY(agent::decode<int>(frame->payload)), 1);
        state_changed_.notify_all();
        break;
      }
      case Kind::results:
        if (!is_cell_) return agent::unexpected(*frame);
        [[fallthrough]];
      case Kind::output:
      case Kind::errors: deliver(*frame, sink, progress); break;
      case Kind::input_taken: {
        const auto count = TRY(agent::decode<std::size_t>(frame->payload));
        const std::lock_guard lock(state_mutex_);
        input_in_flight_ -= std::min(count, input_in_flight_);
        state_changed_.notify_all();
        break;
      }
      case Kind::limit: {
        const auto limit = TRY(agent::decode<agent::Limit>(frame->payload));
        if (limit > agent::Limit::pids) return fail("the guest's agent reported a limit that does not exist");
        ran_out_of_memory = ran_out_of_memory || limit == agent::Limit::memory;
        on_limit(limit);
        break;
      }
      case Kind::out_of_time: return progress.verdict.value_or(Outcome{Reason::timeout, timeout_status});
      case Kind::lookup:
        if (!on_lookup) return agent::unexpected(*frame);
        on_lookup(TRY(agent::decode<agent::Lookup>(frame->payload)));
        break;
      case Kind::exit: {
        if (progress.verdict) return *progress.verdict;
        auto end = TRY(agent::decode<agent::Exit>(frame->payload));
        const bool starved = ran_out_of_memory && end.status == 128 + SIGKILL;
        return Outcome{starved         ? Reason::memory
                       : end.signalled ? Reason::signal
                                       : Reason::exit,
                       end.status, end.complaint.substr(0, 2048)};
      }
      default: return agent::unexpected(*frame);
    }
  }
}

Result<Outcome> Execution::wait(const OutputSink& sink, const LimitHandler& on_limit,
                                const LookupHandler& on_lookup) {
  auto outcome = pump(sink, on_limit, on_lookup);
  ::shutdown(channel_.get(), SHUT_RDWR);
  const std::lock_guard lock(state_mutex_);
  ended_ = true;
  state_changed_.notify_all();
  return outcome;
}

std::jthread feed_in_background(std::shared_ptr<Execution> execution, std::optional<std::string> input) {
  if (!input) return {};
  return std::jthread([execution = std::move(execution), input = std::move(*input)] {
    if (execution->send_input(input)) execution->end_input();
  });
}

}  // namespace mayfly
