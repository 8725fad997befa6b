// Running commands and cells of Python.

#include <nlohmann/json.hpp>

#include "lib/api/refusal.h"
#include "pool/server/answer.h"
#include "pool/server/requests.h"
#include "pool/server/routes.h"

namespace mayfly::pool {
namespace {

constexpr auto max_teardown_delay = std::chrono::milliseconds(250);

Result<Outcome> execute(const Call& call, Session& session, Sandbox& sandbox, const CommandRequest& request,
                        Answer& answer) {
  Fd stop_watching = TRY(make_event());
  const auto command = TRY(session.launch(sandbox, request.exec));
  const auto execution = TRY(command->execution());
  const HangUpWatch watch(call.client, std::move(stop_watching), [&] { execution->cancel(SIGKILL); });
  command->takes_input = request.exec.input && !request.input;
  answer.start(execution->id(), std::min(execution->deadline(), session.deadline()));
  const std::jthread feeder = feed_in_background(execution, request.input);
  auto outcome = session.follow(sandbox, *command, std::bind_front(&Answer::take, &answer));
  answer.exec_record = std::move(execution->record);
  answer.note(session.notes().take());
  if (outcome && !outcome->complaint.empty()) answer.note({outcome->complaint});
  return outcome;
}

std::vector<api::Phase> describe(const Timings& timings) {
  std::vector<api::Phase> phases;
  phases.reserve(timings.phases.size());
  for (const auto& [name, took] : timings.phases)
    phases.push_back({name, std::chrono::duration<double, std::milli>(took).count()});
  return phases;
}

std::string explain_timeout(const Session& session, const ExecRequest& request) {
  if (request.timeout && Clock::now() < session.deadline())
    return fmt::format("the command ran out of time ({})", format_duration(*request.timeout));
  return fmt::format("the sandbox's lifetime ({}) is over", format_duration(session.lifetime()));
}

Result<> run_in_session(const Call& call, const CommandRequest& request) {
  const auto session = TRY(call.pool.find(call.id));
  Answer answer(call, request, *session);
  auto sandbox = TRY(session->use());
  const auto outcome = execute(call, *session, *sandbox, request, answer);
  sandbox.reset();
  if (!outcome && outcome.error().kind != ErrorKind::internal && !call.client.is_streaming())
    return api::lead_with_field(outcome.error());
  if (outcome && outcome->reason == Reason::timeout) answer.note({explain_timeout(*session, request.exec)});
  answer.finish(describe_outcome(outcome));
  return {};
}

Result<> run_detached(const Call& call, const CommandRequest& request) {
  const auto session = TRY(call.pool.find(call.id));
  const auto command = session->detach(request.exec, request.input);
  if (!command) return api::lead_with_field(command.error());
  api::CommandInfo body = describe_command(**command);
  body.notes = session->notes().take();
  return call.answer(201, body);
}

// The sandbox ends with this command, and has its status.
Result<> run_to_end(const Call& call, Session& session, const CommandRequest& request, Timings& timings) {
  const std::shared_ptr<void> end_anyway(
      nullptr, [&](void*) { session.ask_to_end(fail("the pool could not run the command")); });
  Answer answer(call, request, session);
  const auto answer_first = session.delay_teardown(max_teardown_delay);
  // If the sandbox is already ending, the command is not run, and the final report gives the reason.
  if (const auto sandbox = session.use())
    session.conclude(execute(call, session, **sandbox, request, answer));
  // A copy may have inherited detached commands, which would keep it alive.
  for (const auto& command : session.commands().list()) {
    if (const auto execution = command->execution(); execution && command->facts().detached)
      (*execution)->cancel(SIGKILL);
  }
  timings.mark("task");
  const FinalReport report = session.wait_for_end();
  timings.mark("finish");
  answer.note(report.notes);
  api::Ending ending = describe_outcome(report.outcome);
  if (report.error) ending.error = report.error->message;
  if (report.error && !report.error->hint.empty()) ending.hint = report.error->hint;
  ending.end = parse_json(report.record).value_or(Json::object());
  ending.timings = describe(timings);
  answer.finish(std::move(ending));
  return {};
}

}  // namespace

Result<> run_once(const Call& call) {
  RunRequest request = TRY(parse_run_request(TRY(call.client.read_body()), call.principal()));
  Pool::Request wanted{std::move(request.spec), request.command.exec.argv,
                       [&] { return call.client.has_hung_up(); }};
  const Session::Started started = TRY(call.pool.start(wanted));
  if (!started.claimed) return answer_failed_claim(call, started);
  request.command.exec.argv = *wanted.command;
  return run_to_end(call, *started.session, request.command, wanted.timings);
}

Result<> run_last(const Call& call) {
  CommandRequest request = TRY(parse_last_request(TRY(call.client.read_body())));
  const auto session = TRY(call.pool.find(call.id));
  const SessionInfo& info = session->info();
  request.exec.argv = TRY(api::blame_by_name(
      "command", full_command({.entrypoint = info.entrypoint}, info.image_config, request.exec.argv)));
  Timings timings;
  return run_to_end(call, *session, request, timings);
}

Result<> exec_command(const Call& call) {
  const CommandRequest request = TRY(parse_exec_request(TRY(call.client.read_body())));
  return request.exec.detached ? run_detached(call, request) : run_in_session(call, request);
}

Result<> run_code(const Call& call) {
  return run_in_session(call, TRY(parse_code_request(TRY(call.client.read_body()))));
}

Result<> list_contexts(const Call& call) {
  const auto session = TRY(call.pool.find(call.id));
  const auto sandbox = TRY(session->use(Session::Purpose::query));
  return call.answer(200, api::ContextList{TRY(session->contexts(*sandbox))});
}

Result<> drop_context(const Call& call) {
  const auto session = TRY(call.pool.find(call.id));
  TRY(session->drop_context(*TRY(session->use()), call.item));
  return call.answer_empty();
}

}  // namespace mayfly::pool
