// Running commands, with their output buffered or streamed.

#include <nlohmann/json.hpp>

#include "base/base64.h"
#include "base/text.h"
#include "pool/refusal.h"
#include "pool/requests.h"
#include "pool/routes.h"

namespace mayfly::pool {
namespace {

constexpr std::array stream_names{"stdout", "stderr"};
constexpr auto max_teardown_delay = std::chrono::milliseconds(250);

// Drops a UTF-8 character that truncation cut in two, which would make the whole output count as binary.
void drop_cut_character(std::string& bytes) {
  for (std::size_t cut = 0; cut <= std::min<std::size_t>(3, bytes.size()); ++cut) {
    if (is_utf8(std::string_view(bytes).substr(0, bytes.size() - cut)))
      return bytes.resize(bytes.size() - cut);
  }
}

// The answer to a command: one object at its end, or lines of events as they happen.
class Answer {
 public:
  Answer(const Call& call, const CommandRequest& request, Session& session)
      : call_(call), request_(request), session_(session) {}

  void start(const std::shared_ptr<Execution>& execution) {
    if (!request_.stream) return;
    deadline_ = session_.info().deadline;
    if (request_.exec.timeout) deadline_ = std::min(deadline_, after(*request_.exec.timeout));
    command_ = call_.commands.add(execution, deadline_, request_.exec.input && !request_.input);
    send_notes();
    send({{"event", "start"},
          {"sandbox", session_.info().id},
          {"command_id", command_->id},
          {"timeout_ms", std::max<Duration::rep>(-since(deadline_).count(), 0)}});
    (void)call_.client.flush({Clock::now(), -1});
  }

  Result<> take(Stream stream, std::string_view bytes, const WaitLimit& limit) {
    const auto index = static_cast<std::size_t>(stream);
    if (!request_.stream) {
      const std::size_t room = request_.max_buffer - buffers_[index].size();
      buffers_[index] += bytes.substr(0, room);
      truncated_[index] = truncated_[index] || bytes.size() > room;
      return {};
    }
    send_notes();
    // Output with NULs goes as base64, because JSON spends six bytes on each NUL.
    const bool is_text = bytes.find('\0') == std::string_view::npos && is_utf8(bytes);
    call_.client.add(is_text ? fmt::format(R"({{"event":"{}","text":{}}})"
                                           "\n",
                                           stream_names[index], quote_json(bytes))
                             : fmt::format(R"({{"event":"{}","base64":"{}"}})"
                                           "\n",
                                           stream_names[index], to_base64(bytes)));
    return call_.client.flush(limit);
  }

  void note(const std::vector<std::string>& lines) {
    notes_.insert(notes_.end(), lines.begin(), lines.end());
  }

  void finish(const Outcome& outcome, const std::optional<Error>& error, Json body = Json::object()) {
    body["sandbox"] = session_.info().id;
    body["exit_code"] = outcome.exit_code;
    body["reason"] = name_of(outcome.reason);
    if (error) body["error"] = error->message;
    if (error && !error->hint.empty()) body["hint"] = error->hint;
    if (request_.stream) {
      send_notes();
      body["event"] = "exit";
      send(body);
      command_.reset();
      return call_.client.end_stream(deadline_);
    }
    body["notes"] = notes_;
    for (std::size_t index = 0; index < buffers_.size(); ++index) {
      const std::string name = stream_names[index];
      if (truncated_[index]) drop_cut_character(buffers_[index]);
      if (!is_utf8(buffers_[index])) body[name + "_base64"] = to_base64(buffers_[index]);
      body[name] = std::move(buffers_[index]);
      body[name + "_truncated"] = truncated_[index];
    }
    call_.client.answer({200, dump_json(body) + "\n"});
  }

 private:
  void send(const Json& event) {
    if (!call_.client.is_streaming()) call_.client.start_stream("application/x-ndjson");
    call_.client.add(dump_json(event) + "\n");
  }

  void send_notes() {
    note(session_.notes().take());
    for (const auto& line : std::exchange(notes_, {})) send({{"event", "note"}, {"text", line}});
  }

  const Call& call_;
  const CommandRequest& request_;
  Session& session_;
  std::shared_ptr<const RunningCommand> command_;
  Deadline deadline_{};
  std::array<std::string, 2> buffers_;
  std::array<bool, 2> truncated_{};
  std::vector<std::string> notes_;
};

Result<Outcome> execute(const Call& call, Session& session, Sandbox& sandbox, const CommandRequest& request,
                        Answer& answer) {
  Fd stop_watching = TRY(make_event());
  const auto execution = TRY(sandbox.start(request.exec));
  const HangUpWatch watch(call.client, std::move(stop_watching), [&] { execution->cancel(SIGKILL); });
  const std::stop_callback on_stop(session.stop_token(), [&] { execution->cancel(SIGTERM); });
  answer.start(execution);
  std::jthread feeder;
  if (request.input) {
    feeder = std::jthread([&] {
      if (execution->send_input(*request.input)) execution->end_input();
    });
  }
  auto outcome = sandbox.wait(*execution, std::bind_front(&Answer::take, &answer));
  answer.note(session.notes().take());
  if (outcome && !outcome->complaint.empty()) answer.note({outcome->complaint});
  return outcome;
}

Json describe(const Timings& timings) {
  Json phases = Json::array();
  for (const auto& [name, took] : timings.phases)
    phases.push_back({{"phase", name}, {"ms", std::chrono::duration<double, std::milli>(took).count()}});
  return phases;
}

std::string explain_timeout(const SessionInfo& info, const ExecRequest& request) {
  if (request.timeout && Clock::now() < info.deadline)
    return fmt::format("the command ran out of time ({})", format_duration(*request.timeout));
  return fmt::format("the sandbox's lifetime ({}) is over", format_duration(info.limits.timeout));
}

}  // namespace

std::shared_ptr<const RunningCommand> Commands::add(std::shared_ptr<Execution> execution, Deadline deadline,
                                                    bool takes_input) {
  const std::shared_ptr<RunningCommand> command(
      new RunningCommand{execution->id(), std::move(execution), deadline, takes_input});
  const std::lock_guard lock(mutex_);
  const auto entry = running_.emplace(command->id, command).first;
  return {command.get(), [this, entry](const RunningCommand*) {
            const std::lock_guard leaving(mutex_);
            running_.erase(entry);
          }};
}

Result<std::shared_ptr<RunningCommand>> Commands::find(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = running_.find(id);
  if (found == running_.end()) return fail(ErrorKind::not_found, "no command '{}' is running", id);
  return found->second;
}

Result<> run_once(const Call& call) {
  RunRequest request =
      TRY(parse_run_request(TRY(call.client.read_body()), call.pool.config().ceilings.lowered_defaults()));
  Pool::Request wanted{std::move(request.spec), request.command.exec.argv,
                       [&] { return call.client.has_hung_up(); }};
  const Session::Started started = TRY(call.pool.start(wanted));
  if (!started.claimed) {
    answer_failed_claim(call, started);
    return {};
  }
  Session& session = *started.session;
  request.command.exec.argv = *wanted.command;
  const std::shared_ptr<void> end_anyway(
      nullptr, [&](void*) { session.ask_to_end(fail("the pool could not run the command")); });
  Answer answer(call, request.command, session);
  const auto answer_first = session.delay_teardown(max_teardown_delay);
  // If the sandbox is already ending, the command is not run, and the final report gives the reason.
  if (const auto sandbox = session.use())
    session.conclude(execute(call, session, **sandbox, request.command, answer));
  wanted.timings.mark("task");
  const FinalReport report = session.wait_for_end();
  wanted.timings.mark("finish");
  answer.note(report.notes);
  answer.finish(
      report.outcome, report.error,
      {{"end", parse_json(report.record).value_or(Json::object())}, {"timings", describe(wanted.timings)}});
  return {};
}

Result<> exec_command(const Call& call) {
  const CommandRequest request = TRY(parse_exec_request(TRY(call.client.read_body())));
  const auto session = TRY(call.pool.find(call.id));
  Answer answer(call, request, *session);
  auto sandbox = TRY(session->use());
  const auto outcome = execute(call, *session, *sandbox, request, answer);
  sandbox.reset();
  if (outcome && outcome->reason == Reason::timeout)
    answer.note({explain_timeout(session->info(), request.exec)});
  answer.finish(outcome.value_or(Outcome{Reason::error, failure_status}),
                outcome ? std::nullopt : std::optional(outcome.error()));
  return {};
}

Result<> feed_command(const Call& call) {
  const bool keep_open = TRY(parse_switch_query(call.client.request().query, "keep_open"));
  const auto command = TRY(call.commands.find(call.id));
  if (!command->takes_input) return fail(ErrorKind::conflict, "the command's stdin is closed");
  Execution& execution = *command->execution;
  for (;;) {
    const auto piece = call.client.read_piece(command->deadline);
    // Kill the command if the upload breaks off, or it would take part of its input for all of it.
    if (!piece && Clock::now() < command->deadline) execution.cancel(SIGKILL);
    if (!piece) return Failure(piece.error());
    if (piece->empty()) break;
    if (!execution.send_input(*piece)) return fail(ErrorKind::conflict, "the command has ended");
  }
  if (!keep_open && command->takes_input.exchange(false)) execution.end_input();
  call.client.answer({});
  return {};
}

Result<> cancel_command(const Call& call) {
  const int signal = TRY(parse_signal_request(TRY(call.client.read_body())));
  TRY(call.commands.find(call.id))->execution->cancel(signal);
  call.client.answer({});
  return {};
}

Result<> resize_command(const Call& call) {
  const agent::WindowSize window = TRY(parse_resize_request(TRY(call.client.read_body())));
  TRY(call.commands.find(call.id))->execution->resize(window);
  call.client.answer({});
  return {};
}

}  // namespace mayfly::pool
