// The part of Session that saves it with its commands, and takes up those commands in a copy.

#include <csignal>

#include "lib/base/error_kind.h"
#include "sandbox/session/session.h"

namespace mayfly {
namespace {

using checkpoint::SavedCommand;

SavedCommand save_command(TrackedCommand& command) {
  const CommandFacts& facts = command.facts();
  const auto execution = command.execution();
  const TrackedCommand::Status status = command.status();
  SavedCommand saved{.id = facts.agents_id,
                     .command = facts.command,
                     .user = facts.user,
                     .workdir = facts.workdir,
                     .context = facts.context,
                     .terminal = facts.terminal,
                     .detached = facts.detached,
                     .takes_input = command.takes_input,
                     .pid = status.pid,
                     .age_ms = since(facts.started).count(),
                     .duration_ms = status.duration.count()};
  if (facts.detached && !status.outcome) {
    const Deadline deadline = execution ? (*execution)->deadline() : no_deadline;
    if (deadline != no_deadline) saved.time_left_ms = -since(deadline).count();
    return saved;
  }
  // In a copy the agent kills a command whose client stayed with the parent.
  const Outcome outcome = status.outcome.value_or(Outcome{Reason::cancelled, 128 + SIGKILL})
                              .value_or(Outcome{Reason::error, failure_status});
  saved.reason = name_of(outcome.reason);
  saved.exit_code = outcome.exit_code;
  return saved;
}

Reason reason_named(std::string_view name) {
  for (const Reason reason :
       {Reason::exit, Reason::signal, Reason::timeout, Reason::memory, Reason::cancelled}) {
    if (name == name_of(reason)) return reason;
  }
  return Reason::error;
}

}  // namespace

Result<checkpoint::Saved> Session::save(const checkpoint::Store& store,
                                        const checkpoint::SaveRequest& request) {
  const auto sandbox =
      TRY(use(request.kind == checkpoint::Kind::paused ? Purpose::alone : Purpose::write_back));
  auto saved = TRY(sandbox->save(store, request, [this] {
    std::vector<SavedCommand> commands;
    for (const auto& command : commands_.list()) commands.push_back(save_command(*command));
    return commands;
  }));
  if (request.kind != checkpoint::Kind::paused) return saved;
  ask_to_end(Outcome{Reason::paused});
  sandbox->machine().kill();
  return saved;
}

Result<> Session::take_up_commands(const std::vector<SavedCommand>& commands) {
  for (const SavedCommand& saved : commands) {
    const std::string id = info_.copy_origin.parent.empty() ? saved.id : command_id_in(info_.id, saved.id);
    CommandFacts facts{.id = id,
                       .agents_id = saved.id,
                       .command = saved.command,
                       .user = saved.user,
                       .workdir = saved.workdir,
                       .context = saved.context,
                       .terminal = saved.terminal,
                       .detached = saved.detached,
                       .started = Clock::now() - Duration(saved.age_ms)};
    if (!saved.reason.empty()) {
      commands_.add_ended(std::move(facts), {saved.pid, Outcome{reason_named(saved.reason), saved.exit_code},
                                             Duration(saved.duration_ms)});
      continue;
    }
    auto room = TRY(detached_.take());
    auto sandbox = TRY(use());
    const auto command = commands_.add(std::move(facts), TRY(sandbox->adopt(saved, id)));
    command->takes_input = saved.takes_input;
    follow_in_background(std::move(sandbox), std::move(room), command, std::nullopt);
  }
  return {};
}

}  // namespace mayfly
