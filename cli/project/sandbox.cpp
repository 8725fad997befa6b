#include "cli/project/sandbox.h"

#include <unistd.h>

#include "cli/commands/exec.h"
#include "cli/log/source.h"
#include "cli/project/sandbox_record.h"
#include "cli/remote/body.h"
#include "cli/remote/sandbox_client.h"
#include "lib/api/answers.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "sandbox/machine/host.h"

namespace mayfly::cli {
namespace {

// One command at a time chooses the sandbox, and keeps its turn until it has started in it. So only one
// sandbox is made, and none is replaced under a command that is about to start. Unlike flock(), this kind of
// lock does not pass to the process that is forked to forward ports.
Result<Fd> take_turn(const Project& project) {
  TRY(project.make_state_folder());
  Fd file = TRY(open_file(project.state_folder() + "/lock", O_RDWR | O_CREAT));
  TRY(check(TEMP_FAILURE_RETRY(::lockf(file.get(), F_LOCK, 0)), "cannot lock {}", project.state_folder()));
  return file;
}

// "ended" if the pool no longer has it.
Result<std::string> state_of(const PoolClient& pool, const std::string& id) {
  const auto sandbox = api::read<api::SandboxInfo>(pool.call(api::inspect_sandbox(id)));
  if (sandbox) return sandbox->state;
  if (sandbox.error().kind == ErrorKind::not_found) return "ended";
  return Failure(sandbox.error());
}

bool is_over(const std::string& state) { return state == "ended" || state == "ending"; }

// Null if this state folder has no such record.
Json logged_end(const Home& home, const std::string& id) {
  Json end;
  const LogSource log{id, find_default_log(home, id)};
  if (log.path.empty()) return end;
  (void)log.read(FileRecords::none, [&](const Json& record) {
    if (field_text(record, "event") == "end") end = record;
    return Result<>();
  });
  return end;
}

// The next sandbox must start from all of this one's work, so this waits for its write-back, or fetches its
// changes from the server. No client saw the end of one that timed out, so the user hears here of any loss.
Result<> retire(const PoolClient& pool, const Home& home, const std::string& id) {
  const auto removed = remove_sandbox(pool, id);
  if (!removed && removed.error().kind != ErrorKind::not_found) return Failure(removed.error());
  const Json end = removed ? *removed : logged_end(home, id);
  if (end.is_null()) return {};
  tell_notes(end);
  const Delivery delivery = Delivery::in(end);
  if (delivery.outcome == Writeback::complete || delivery.place == ChangesPlace::discarded) return {};
  tell_user(fmt::format(
      "warning: not all changes of the project's last sandbox came back ({}); see `mayfly log {}`",
      name_of(delivery.outcome), id));
  if (!removed && delivery.place == ChangesPlace::kept) tell_user(how_to_apply(delivery.folder));
  return {};
}

// A sandbox's state does not tell, since a write-back counts as running too.
Result<bool> runs_a_command(const PoolClient& pool, const std::string& id) {
  const auto list = api::read<api::CommandList>(pool.call(api::list_commands(id)));
  if (!list && list.error().kind == ErrorKind::not_found) return false;
  if (!list) return Failure(list.error());
  return std::ranges::count(list->commands, "running", &api::CommandInfo::state) > 0;
}

// Fails unless the sandbox, which has other settings than the plan's, may give way to a new one.
Result<> check_replaceable(const PoolClient& pool, const ProjectPlan& plan, const SandboxRecord& record,
                           bool is_paused) {
  const std::string why = record.terms.file != plan.terms.file ? "was started before mayfly.json changed"
                          : plan.terms.options.empty() || plan.terms.options == record.terms.options
                              ? "has another value of a secret"
                              : "was started with other options";
  if (is_paused || TRY(runs_a_command(pool, record.id))) {
    return with_hint(
        fail("the project's sandbox {}, and {}", why, is_paused ? "is paused" : "is running a command"),
        "`mayfly rm .` ends it and writes its changes back; then try again");
  }
  tell_user(fmt::format("the project's sandbox {}, so a new one takes its place", why));
  return {};
}

Result<SandboxRecord> start_sandbox(PoolClient pool, const ProjectPlan& plan, const std::string& path) {
  TRY(pool.start_own_if_unnamed(plan.options.emulate));
  SandboxRecord record{.terms = plan.terms};
  const auto announce = [&](const std::string& id, const Json& answer) {
    tell_notes(answer);
    record.id = id;
    const bool has_bash =
        pool.call(api::stat_path(id).with("follow", true).with("path", "/bin/bash")).has_value();
    record.shell = has_bash ? "/bin/bash" : "/bin/sh";
    return replace_file(path, dump_json(record) + "\n");
  };
  TRY(plan.start_in(
      pool, [&](const RunPlan& run) { return create_sandbox(pool, run, announce).map([](auto&&) {}); }));
  return record;
}

// Whoever had to emulate the project's last sandbox need not say so again. mayfly-sh has no way to.
RunOptions with_emulation_kept(const PoolClient& pool, RunOptions options, const SandboxRecord& last) {
  if (pool.address().empty() && std::ranges::count(last.terms.flags, "--emulate") != 0 && !check_kvm())
    options.emulate = true;
  return options;
}

bool may_be_for_lack_of_room(const Error& error) {
  return error.field == "ports" || error.field == "name" || error.kind == ErrorKind::full ||
         error.kind == ErrorKind::unavailable;
}

// Returns a sandbox that is running and has the plan's settings: the recorded one, or else a new one.
Result<SandboxRecord> make_ready(const PoolClient& pool, const ProjectPlan& plan, const std::string& path,
                                 const std::optional<SandboxRecord>& record) {
  if (!record) return start_sandbox(pool, plan, path);
  const std::string state = TRY(state_of(pool, record->id));
  if (!is_over(state) && plan.terms.are_met_by(record->terms)) {
    if (state != "paused") return *record;
    Json secrets = TRY(settings_body(TRY(plan.only_secrets())));
    const Json resumed = TRY(pool.call(api::resume_sandbox(record->id), encode_body(std::move(secrets))));
    tell_notes(resumed);
    return *record;
  }
  const RunOptions options = with_emulation_kept(pool, plan.options, *record);
  const ProjectPlan next = options.emulate == plan.options.emulate ? plan : TRY(ProjectPlan::make(options));
  if (!is_over(state)) {
    TRY(check_replaceable(pool, plan, *record, state == "paused"));
    // A mistake in the new settings must not cost the user the old sandbox, so that goes first only if it is
    // in the way. Both are live, so the new one gets the old one's last changes either way.
    auto started = start_sandbox(pool, next, path);
    if (started) TRY(retire(pool, plan.project.home, record->id));
    if (started || !may_be_for_lack_of_room(started.error())) return started;
  }
  TRY(retire(pool, plan.project.home, record->id));
  return start_sandbox(pool, next, path);
}

// Gives up the turn once the command has started.
Result<int> run_in(const PoolClient& pool, const ProjectPlan& plan, const ProjectCommand& command,
                   const SandboxRecord& record, Fd& turn) {
  Words argv = command.words;
  if (command.is_for_shell) argv.insert(argv.begin(), record.shell);
  // Without this, bash would look the user up at each start.
  api::ExecSettings settings = plan.for_command;
  settings.env.insert(settings.env.begin(), "SHELL=" + record.shell);
  RelayOptions relay = command.relay;
  relay.on_start = [&](const std::string& /*sandbox*/) {
    turn.reset();
    Words flags = record.terms.flags;
    std::erase(flags, "--emulate");
    if (command.tells_of_options && plan.terms.options.empty() && !flags.empty())
      tell_user(fmt::format("this sandbox still has the {} that it was started with; `mayfly rm .` ends it",
                            join(flags, " and ")));
    return Result<>();
  };
  Json last;
  return exec_in_sandbox(TRY(pool.for_sandbox(record.id)), record.id,
                         join_fields(relay.command(argv), settings), relay, last);
}

}  // namespace

Result<int> run_in_project(const PoolClient& pool, const ProjectPlan& plan, const ProjectCommand& command) {
  TRY(pool.is_chosen(plan.options.emulate));
  const std::string path = SandboxRecord::path_for(plan.project, pool.address());
  Fd turn = TRY(take_turn(plan.project));
  auto record = TRY(SandboxRecord::read(path));
  // The sandbox is usually there, so the command is sent without asking.
  if (!record || !plan.terms.are_met_by(record->terms)) record = TRY(make_ready(pool, plan, path, record));
  for (int retries = 2;; --retries) {
    auto status = run_in(pool, plan, command, *record, turn);
    // These are the pool's refusals for a sandbox that has ended or is paused. After any other failure, such
    // as a broken connection, the command may have run.
    const bool was_refused =
        !status && turn &&
        (status.error().kind == ErrorKind::not_found || status.error().kind == ErrorKind::conflict);
    if (!was_refused || retries == 0) return status;
    record = TRY(make_ready(pool, plan, path, record));
  }
}

}  // namespace mayfly::cli
