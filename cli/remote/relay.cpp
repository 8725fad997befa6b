#include "cli/remote/relay.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/log/reader.h"
#include "cli/remote/body.h"
#include "cli/remote/deadline_warning.h"
#include "cli/streams.h"
#include "lib/api/answers.h"
#include "lib/base/lines.h"
#include "lib/base/terminal.h"

namespace mayfly::cli {
namespace {

using namespace std::chrono_literals;

api::Window own_window() {
  const agent::WindowSize window = guest_window();
  return {{window.rows}, {window.columns}};
}

// Nothing can come from /dev/null, and a job in the background would be stopped for reading its terminal.
bool can_read_input() {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  if (foreground > 0) return foreground == ::getpgrp();
  struct stat null {};
  const auto input = status_of(STDIN_FILENO);
  return !(input && ::stat("/dev/null", &null) == 0 && S_ISCHR(input->st_mode) &&
           input->st_rdev == null.st_rdev);
}

class Relay {
 public:
  Relay(const PoolClient& pool, const RelayOptions& options, Fd cancelled, Fd given_up)
      : pool_(pool), options_(options), cancelled_(std::move(cancelled)), given_up_(std::move(given_up)) {}

  Result<int> run(api::Request& request, Json& last) {
    LineSplitter lines(max_event_size);
    const auto take_line = [&](std::string_view line) -> Result<> {
      last = TRY(parse_json(line));
      return take_event(last);
    };
    const auto received = request.receive(
        [&](std::string_view bytes) { return lines.feed(bytes, take_line); }, {no_deadline, given_up_.get()});
    if (!request.refusal().empty()) last = parse_json(request.refusal()).value_or(Json());
    std::ranges::for_each(notes_in(last), options_.take_note);
    if (options_.attached && (signal_ != 0 || lost_status_) && writer_.status())
      return lost_status_.value_or(128 + signal_);
    TRY(received);
    if (auto error = api::error_in(last)) return Failure(*error);
    TRY(writer_.status());
    if (api::kind_of(last) == "running") return 0;
    const int status = api::read<api::Ending>(last).value_or(api::Ending()).exit_code;
    if (status < 0 || status > 255) return fail("the pool's answer has no exit code");
    // A task that succeeded still gets a failing status if some of its output could not be written here.
    return status == 0 && lost_status_ ? *lost_status_ : status;
  }

 private:
  Result<> take_event(const Json& event) {
    const std::string kind = api::kind_of(event);
    if (kind == "start") return start(TRY(api::read<api::StartEvent>(event)));
    if (kind == "note") options_.take_note(TRY(api::read<api::NoteEvent>(event)).text);
    if (kind == "dropped")
      tell_user(fmt::format("{} bytes of output were dropped here",
                            TRY(api::read<api::DroppedEvent>(event)).bytes));
    if ((kind == "result" || kind == "exception") && options_.on_result)
      return options_.on_result(event, writer_);
    if (kind == "stdout" || kind == "stderr")
      write(kind == "stdout" ? Stream::output : Stream::errors,
            api::bytes_in(TRY(api::read<api::OutputEvent>(event))));
    return {};
  }

  // Until here a signal just ends this process, which the pool takes as a cancellation.
  Result<> start(const api::StartEvent& event) {
    sandbox_ = event.sandbox;
    command_ = event.command_id;
    if (options_.timeout) own_deadline_ = after(*options_.timeout);
    deadline_ = after(Duration(event.timeout_ms));
    signals_.emplace(TRY(Signals::hold({SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH})));
    if (options_.on_start) TRY(options_.on_start(sandbox_));
    listener_.emplace(*signals_, [this](int signal) { pass_on(signal); });
    if (options_.interactive && options_.terminal) raw_.emplace(STDIN_FILENO);
    if (!options_.owns_sandbox)
      deadline_watch_.emplace(pool_, sandbox_, Duration(event.timeout_ms), options_.terminal);
    if (!options_.interactive) return {};
    if (options_.attached) return lend_input();
    auto opened = pool_.open(api::feed_command(command_), std::nullopt);
    if (!opened) return Failure(opened.error());
    const auto input = std::make_shared<api::Request>(std::move(*opened));
    forward_input([input](std::string_view bytes) { return input->send(bytes); },
                  [input] {
                    // Closing before the answer could cut off what is still on its way to a gateway.
                    if (input->send("")) (void)input->read_json();
                  });
    return {};
  }

  // Each chunk is a request of its own, since an upload that breaks off would kill the command.
  Result<> lend_input() {
    if (::isatty(STDIN_FILENO) != 0) pass_on(SIGWINCH);
    forward_input(
        [pool = pool_,
         target = api::feed_command(command_).with("keep_open", true)](std::string_view bytes) -> Result<> {
          const auto sent = pool.call(target, bytes);
          if (!sent) tell_user(sent.error().message);
          return sent ? Result<>() : Failure(sent.error());
        },
        [pool = pool_, target = api::feed_command(command_)] { (void)pool.call(target); });
    return {};
  }

  // `mayfly update` may have moved the sandbox's deadline since the command started.
  bool has_more_time() {
    const auto sandbox =
        api::read<api::SandboxInfo>(pool_.call(api::inspect_sandbox(sandbox_), "", {after(2s), -1}));
    if (sandbox) deadline_ = std::min(own_deadline_, after(Duration(sandbox->remaining_ms)));
    return Clock::now() < deadline_;
  }

  void write(Stream stream, std::string_view bytes) {
    if (lost_status_) return;
    Result<> written;
    do {
      const WaitLimit limit =
          signal_ != 0 ? WaitLimit{after(2s), -1} : WaitLimit{deadline_, cancelled_.get()};
      written = writer_.write_from(stream, bytes, limit);
    } while (!written && written.error().errnum == ETIMEDOUT && signal_ == 0 && has_more_time());
    if (written) return;
    if (reached_wait_limit(written.error())) {
      lost_status_ = signal_ != 0 ? 128 + signal_ : timeout_status;
      return;
    }
    const int signal = written.error().errnum == EPIPE ? SIGPIPE : SIGKILL;
    lost_status_ = 128 + signal;
    cancel(signal);
  }

  // A refusal means that the command has ended, which its own stream will say.
  void steer(const api::Target& target, std::string_view body = "") const {
    (void)pool_.call(target, body, {after(2s), -1});
  }

  void cancel(int signal) const {
    if (options_.attached) return signal_event(given_up_.get());
    steer(api::cancel_command(command_), dump_json(api::Signal{{static_cast<unsigned>(signal)}}));
  }

  void pass_on(int signal) {
    if (signal == SIGWINCH) {
      if (options_.terminal) steer(api::resize_command(command_), dump_json(own_window()));
    } else if (++stop_signals_ == 1) {
      signal_ = signal;
      signal_event(cancelled_.get());
      cancel(signal);
    } else if (stop_signals_ == signals_to_abandon && options_.owns_sandbox) {
      steer(api::destroy_sandbox(sandbox_).with("abandon", true));
    } else if (stop_signals_ >= signals_to_abandon) {
      signal_event(given_up_.get());
    }
  }

  const PoolClient& pool_;
  const RelayOptions& options_;
  const Fd cancelled_;
  const Fd given_up_;
  OutputWriter writer_;
  std::string sandbox_;
  std::string command_;
  Deadline own_deadline_ = no_deadline;
  Deadline deadline_;
  std::optional<int> lost_status_;  // set once output is being dropped
  std::atomic<int> signal_ = 0;
  int stop_signals_ = 0;
  std::optional<Signals> signals_;
  std::optional<RawTerminal> raw_;
  std::optional<SignalListener> listener_;
  std::optional<DeadlineWatch> deadline_watch_;
};

}  // namespace

// A terminal merges stdout with stderr and rewrites line ends, so there is none if a stream is redirected.
RelayOptions RelayOptions::for_own_streams() {
  const bool reads = can_read_input();
  return {.interactive = reads,
          .terminal = reads && ::isatty(STDIN_FILENO) != 0 && ::isatty(STDOUT_FILENO) != 0 &&
                      ::isatty(STDERR_FILENO) != 0};
}

api::Command RelayOptions::command(const Words& argv) const {
  return {.command = argv,
          .stream = true,
          .stdin_open = interactive,
          .terminal = terminal ? std::optional(own_window()) : std::nullopt};
}

Result<int> relay_command(const PoolClient& pool, const api::Target& target, Json body, RelayOptions options,
                          Json& last) {
  if (const auto timeout = parse_duration(field_text(body, "timeout"))) options.timeout = *timeout;
  api::Request request = TRY(pool.open(target, encode_body(std::move(body))));
  return relay_answer(pool, request, options, last);
}

Result<int> relay_answer(const PoolClient& pool, api::Request& request, const RelayOptions& options,
                         Json& last) {
  Fd cancelled = TRY(make_event());
  Fd given_up = TRY(make_event());
  return Relay(pool, options, std::move(cancelled), std::move(given_up)).run(request, last);
}

}  // namespace mayfly::cli
