// Listing the commands of a sandbox, reading their output, and feeding and steering them.
#include <csignal>

#include "pool/server/answer.h"
#include "sandbox/session/attach.h"

namespace mayfly::pool {
namespace {

// The agent may tell a reader that a command has ended before it tells the host. This bounds the wait for
// that.
constexpr auto end_timeout = std::chrono::seconds(20);

struct FoundCommand {
  std::shared_ptr<Session> session;
  std::shared_ptr<TrackedCommand> command;
};

Result<FoundCommand> find_in_sandbox(const Call& call) {
  const auto session = TRY(call.pool.find(call.id));
  const auto command = TRY(session->commands().find(call.item));
  return FoundCommand{session, command};
}

struct RunningCommand : FoundCommand {
  std::shared_ptr<Execution> execution;
};

// For the routes that name no sandbox.
Result<RunningCommand> find_running(const Call& call) {
  for (const auto& session : call.sessions()) {
    const auto command = session->commands().find(call.id).value_or(nullptr);
    const bool is_meant = command && command->facts().id == call.id;
    const auto execution = is_meant ? command->execution().value_or(nullptr) : nullptr;
    if (execution) return RunningCommand{{session, command}, execution};
  }
  return fail(ErrorKind::not_found, "no command '{}' is running", call.id);
}

// Returns the offset that the output has been sent up to.
Result<std::uint64_t> send_output(const Call& call, Session& session, TrackedCommand& command,
                                  const agent::Attach& request) {
  Connection& client = call.client;
  const Quota::Room room = TRY(session.readers().take());
  const auto sandbox = TRY(session.use());
  const Fd ending = TRY(make_event());
  const std::stop_callback on_stop(session.stop_token(), [&] { signal_event(ending.get()); });
  const std::stop_callback on_expiry(sandbox->expiry(), [&] { signal_event(ending.get()); });
  const auto flush = [&] { return client.flush({no_deadline, ending.get()}); };

  // The agent knows a command only once it has started it.
  if (const auto execution = command.execution()) (*execution)->await_pid(session.deadline());
  const auto channel = TRY(sandbox->ask_agent(agent::Kind::attach, agent::encode(request)));
  const HangUpWatch watch(client, TRY(make_event()), [&] { channel->close(); });
  add_event(client, api::StartEvent{.sandbox = session.info().id,
                                    .command_id = command.facts().id,
                                    .timeout_ms = time_left_ms(session.deadline())});
  TRY(flush());
  std::uint64_t sent = request.from;
  const auto read = read_attached(*sandbox, command, *channel, request.from, [&](const OutputChunk& chunk) {
    if (chunk.dropped > 0) add_event(client, api::DroppedEvent{.offset = sent, .bytes = chunk.dropped});
    if (!chunk.bytes.empty()) {
      api::OutputEvent event = output_event(chunk.stream, chunk.bytes);
      event.offset = chunk.offset;
      add_event(client, event);
    }
    sent = chunk.offset + chunk.bytes.size();
    return flush();
  });
  if (!read && !sandbox->expiry().stop_requested()) return sandbox->explain(read.error());
  return sent;
}

}  // namespace

api::CommandInfo describe_command(const TrackedCommand& command) {
  const CommandFacts& facts = command.facts();
  const TrackedCommand::Status status = command.status();
  api::CommandInfo info{.command_id = facts.id,
                        .command = facts.command,
                        .user = facts.user,
                        .workdir = facts.workdir,
                        .terminal = facts.terminal,
                        .detached = facts.detached,
                        .state = status.outcome ? "ended" : "running",
                        .age_ms = since(facts.started).count(),
                        .duration_ms = status.duration.count()};
  if (status.pid != 0) info.pid = status.pid;
  if (!facts.context.empty()) info.context = facts.context;
  if (!status.outcome) return info;
  const Result<Outcome>& outcome = *status.outcome;
  const api::Ending ending = describe_outcome(outcome);
  info.exit_code = ending.exit_code;
  info.reason = ending.reason;
  info.error = outcome && !outcome->complaint.empty() ? outcome->complaint : ending.error;
  info.hint = ending.hint;
  return info;
}

Result<> list_commands(const Call& call) {
  api::CommandList all;
  const auto session = TRY(call.pool.find(call.id));
  for (const auto& command : session->commands().list()) all.commands.push_back(describe_command(*command));
  return call.answer(200, all);
}

Result<> inspect_command(const Call& call) {
  return call.answer(200, describe_command(*TRY(find_in_sandbox(call)).command));
}

Result<> attach_command(const Call& call) {
  agent::Attach request = TRY(parse_attach_query(call.client.query()));
  const auto [session, command] = TRY(find_in_sandbox(call));
  request.id = command->facts().agents_id;
  // Without `follow`, the read is sure to get all of the output only if the command had ended before it
  // began.
  const bool reads_to_end = request.follow || command->status().outcome;
  const auto sent = send_output(call, *session, *command, request);
  if (!sent && !call.client.is_streaming()) return Failure(sent.error());

  api::LastEvent last{.event = reads_to_end || !sent ? "exit" : "running"};
  if (sent) last.next = *sent;
  Json event = last;
  if (last.event == "exit") {
    const auto outcome = sent ? command->await_end(after(end_timeout)) : Failure(sent.error());
    api::Ending ending = describe_outcome(outcome);
    ending.sandbox = session->info().id;
    event = join_fields(last, ending);
    if (outcome && !outcome->complaint.empty())
      add_event(call.client, api::NoteEvent{.text = outcome->complaint});
  }
  if (!call.client.has_hung_up()) {
    for (const auto& line : session->notes().take()) add_event(call.client, api::NoteEvent{.text = line});
  }
  add_event(call.client, event);
  call.client.end_stream(session->deadline());
  return {};
}

Result<> signal_command(const Call& call) {
  const int signal = TRY(parse_signal_request(TRY(call.client.read_body())));
  const auto command = TRY(find_in_sandbox(call)).command;
  // If it cannot be sent, the likeliest reason is that the command has just ended.
  if (auto sent = TRY(command->execution())->signal(signal); !sent)
    return of_kind(ErrorKind::conflict, Failure(sent.error()));
  return call.answer_empty();
}

Result<> feed_command(const Call& call) {
  const bool keep_open = TRY(parse_switch_query(call.client.query(), "keep_open"));
  const RunningCommand running = TRY(find_running(call));
  if (!running.command->takes_input) return fail(ErrorKind::conflict, "the command's stdin is closed");
  Execution& execution = *running.execution;
  const auto deadline = [&] { return std::min(execution.deadline(), running.session->deadline()); };
  for (;;) {
    const auto chunk = call.client.read_chunk(deadline());
    const bool in_time = Clock::now() < deadline();
    if (!chunk && chunk.error().kind == ErrorKind::timed_out && in_time) continue;  // the deadline has moved
    // Kill the command if the upload breaks off, or it would take part of its input for all of it.
    if (!chunk && in_time) execution.cancel(SIGKILL);
    if (!chunk) return Failure(chunk.error());
    if (chunk->empty()) break;
    if (!execution.send_input(*chunk)) return fail(ErrorKind::conflict, "the command has ended");
  }
  if (!keep_open && running.command->takes_input.exchange(false)) execution.end_input();
  return call.answer_empty();
}

Result<> cancel_command(const Call& call) {
  const int signal = TRY(parse_signal_request(TRY(call.client.read_body())));
  TRY(find_running(call)).execution->cancel(signal);
  return call.answer_empty();
}

Result<> resize_command(const Call& call) {
  const agent::WindowSize window = TRY(parse_resize_request(TRY(call.client.read_body())));
  TRY(find_running(call)).execution->resize(window);
  return call.answer_empty();
}

}  // namespace mayfly::pool
