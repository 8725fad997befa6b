// The commands that run something in a pool's sandbox: `run` and `exec`.

#include "cli/commands/exec.h"

#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/log/reader.h"
#include "cli/remote/body.h"
#include "cli/remote/deadline_warning.h"
#include "cli/remote/live_mounts.h"
#include "cli/remote/new_mounts.h"
#include "cli/remote/new_sandbox.h"
#include "cli/remote/port_forwards.h"
#include "cli/remote/relay.h"
#include "cli/remote/sandbox_client.h"
#include "cli/streams.h"
#include "lib/api/answers.h"
#include "lib/policy/files.h"
#include "lib/policy/settings.h"

namespace mayfly::cli {
namespace {

// The pool cannot write to this process's streams, and will not wait on a pipe.
bool is_stream(const std::string& path) {
  struct stat status {};
  return path.starts_with("/dev/std") || (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode));
}

// Returns the `end` record, with what has become of the changes. Without one, as when the connection broke,
// this ends the sandbox first.
Result<Json> collect_changes(const PoolClient& pool, const std::string& id, const Json* end) {
  const auto sandbox = TRY(SandboxClient::open(pool, id));
  Json answer = TRY(end != nullptr ? sandbox->collect(*end) : sandbox->remove(false));
  tell_notes(answer);
  answer.erase("notes");
  return Result<Json>(tl::in_place, std::move(answer));
}

// What the pool did not measure was spent on the way there and back.
void print_pool_timings(const std::vector<api::Phase>& phases, Clock::duration total) {
  Timings timings;
  for (const auto& [name, ms] : phases) {
    timings.phases.push_back({name.c_str(), std::chrono::duration_cast<Clock::duration>(
                                                std::chrono::duration<double, std::milli>(ms))});
    total -= timings.phases.back().took;
  }
  timings.phases.push_back({"socket", total});
  print_timings(timings);
}

// A command that could not be run at all gives its status at once.
Result<int> run_detached(const PoolClient& pool, const std::string& sandbox, Json body) {
  const auto mounts = TRY(LiveMounts::open(pool, sandbox));
  if (mounts) TRY(mounts->catch_up(Occasion::before_command));
  const auto command =
      TRY(api::read<api::CommandInfo>(pool.call(api::exec_command(sandbox), encode_body(std::move(body)))));
  for (const auto& note : command.notes.value_or(Words())) tell_user(note);
  if (!command.pid) {
    tell_user(command.error.value_or(""));
    return command.exit_code.value_or(failure_status);
  }
  warn_of_deadline(pool, sandbox);
  TRY(write_all(STDOUT_FILENO, command.command_id + "\n"));
  if (mounts) TRY(mounts->leave_following(pool, sandbox, command.command_id));
  return 0;
}

}  // namespace

void ExecOptions::declare(Arguments& arguments, const std::string& what) {
  arguments.option("-w,--workdir", "DIR", workdir, "The working folder (default: the sandbox's)");
  arguments.option("-u,--user", "USER[:GROUP]", user, "Run as this user (default: the sandbox's)");
  arguments.options("-e,--env", "NAME[=VALUE]", variables, "Set a variable; with no value, copy yours");
  arguments.options("--env-file", "FILE", env_files, "Read variables from lines of NAME=VALUE");
  arguments.option("--timeout", "DURATION", timeout,
                   "For this " + what + " (default: the sandbox's remaining life)");
}

Result<api::ExecSettings> ExecOptions::body() const {
  std::vector<Assignment> assignments;
  for (const auto& path : env_files)
    std::ranges::move(TRY(read_env_file(path)), std::back_inserter(assignments));
  for (const auto& entry : variables) assignments.push_back({&setting_for("env"), entry, "--env"});
  Spec spec = TRY(make_spec(assignments));
  TRY(take_from_environment(spec));
  api::ExecSettings fields{.env = spec.env};
  if (!workdir.empty()) fields.workdir = workdir;
  if (!user.empty()) fields.user = user;
  if (!timeout.empty()) fields.timeout = {timeout};
  return fields;
}

Result<int> run_in_pool(const PoolClient& pool, const RunPlan& plan) {
  const auto started = Clock::now();
  const RunOptions& options = plan.options;
  Json body = TRY(settings_body(plan));
  const bool is_log_here = is_stream(plan.spec.log) || (pool.is_remote() && !plan.spec.log.empty());
  const Fd log = is_log_here ? TRY(open_file(plan.spec.log, O_WRONLY | O_APPEND | O_CREAT)) : Fd();
  if (log) body.erase("log");
  const ResultFile result = TRY(ResultFile::open(options.result));
  PortForwards ports = TRY(PortForwards::take_from(body, pool, plan.spec));
  // A sandbox that starts from a set-up is refreshed before its command runs, which takes a request of its
  // own. So is a live copy whose mounts were sent. Secrets are renewed only in such a sandbox.
  const bool is_live_copy = pool.is_remote() && plan.spec.workspace.live && !plan.spec.from.empty();
  NewSandbox ready;
  std::unique_ptr<NewMounts> mounts;
  if (plan.spec.setup.command.empty() && plan.spec.secret_from.empty() && !is_live_copy) {
    mounts = TRY(NewMounts::prepare(pool, plan.spec, body));
  } else {
    ready = TRY(request_sandbox(pool, {plan.spec, std::exchange(body, Json::object()), true}));
    tell_notes(ready.answer);
  }
  const bool has_own_log = mounts ? mounts->keeps_log() : ready.has_log_here;
  std::string id = ready.id;
  const api::Target target = mounts ? api::run_once() : api::run_last(id);
  RelayOptions relay{options.interactive, options.terminal, true};
  auto live = mounts ? nullptr : TRY(LiveMounts::open(pool, id));
  if (live) TRY(live->catch_up(Occasion::before_command));
  relay.on_start = [&](const std::string& sandbox) -> Result<> {
    ports.serve(sandbox);
    id = sandbox;
    if (mounts) TRY(mounts->adopt(sandbox));
    if (!live && plan.spec.workspace.live) live = TRY(LiveMounts::open(pool, sandbox));
    if (live) live->follow();
    return {};
  };

  Json last;
  auto status = relay_command(pool, target, join_fields(body, relay.command(plan.command)), relay, last);
  const Json* end = JsonObject(last).find("end");
  live.reset();
  mounts.reset();
  if (!id.empty() &&
      (has_own_log || (end != nullptr && Delivery::in(*end).place == ChangesPlace::on_server))) {
    const auto collected = collect_changes(pool, id, end);
    if (!collected) return with_hint(Failure(collected.error()), how_to_fetch(id));
    if (status && !Delivery::in(*collected).is_success()) status = failure_status;
    if (end != nullptr) last["end"] = *collected;
  }
  if (end == nullptr) return status;
  if (options.timings)
    print_pool_timings(TRY(api::read<api::Ending>(last)).timings.value_or(std::vector<api::Phase>()),
                       Clock::now() - started);
  TRY(result.write(dump_json(*end) + "\n"));
  if (const auto copied =
          log && !has_own_log ? copy_log(pool, field_text(*end, "sandbox"), log.get()) : Result<>();
      !copied)
    return in_context("the boundary log " + plan.spec.log, copied.error());
  return status;
}

Result<int> exec_in_sandbox(const PoolClient& pool, const std::string& sandbox, Json body,
                            const RelayOptions& options, Json& last) {
  return with_live_mounts(pool, sandbox, options, [&] {
    return relay_command(pool, api::exec_command(sandbox), std::move(body), options, last);
  });
}

Result<int> exec_command(const Words& words) {
  Arguments arguments(
      "mayfly exec [OPTIONS] ID -- COMMAND...",
      "Run a command in a sandbox that `mayfly create` made. The status is as for `mayfly run`.\n"
      "Files and background processes stay for the next command.",
      "  mayfly exec \"$id\" -- pip install -e .\n"
      "  mayfly exec --timeout 5m -w /work \"$id\" -- pytest\n"
      "  server=$(mayfly exec -d \"$id\" -- npm run dev)\n");
  RelayOptions options;
  ExecOptions settings;
  bool detach = false;
  std::string result_path;
  PoolClient pool;
  arguments.flag("-i,--interactive", options.interactive, "Pass standard input on (default: closed)");
  arguments.flag("-t,--tty", options.terminal, "Give the command a terminal");
  arguments.flag("-d,--detach", detach, "Print the command's id and leave it running, for `mayfly attach`");
  settings.declare(arguments, "command");
  arguments.option("--result", "FILE", result_path, "Write the log's exec record here");
  pool.declare(arguments);

  // Options may stand on either side of the id, so the words are read again without it.
  const Words operands = TRY(arguments.parse_command(words));
  if (operands.empty()) return fail("name a sandbox and a command");
  Words rest = words;
  rest.erase(rest.end() - std::ssize(operands));
  const Words command = TRY(arguments.parse_command(rest));
  if (command.empty()) return with_hint(fail("name a sandbox and a command"), "mayfly exec ID -- COMMAND...");

  if (detach && !result_path.empty())
    return fail("--detach does not wait for a result, so it excludes --result");

  api::Command asked = options.command(command);
  asked.stream = !detach;
  Json body = join_fields(asked, TRY(settings.body()), api::Detach{.detach = detach});
  pool = TRY(pool.for_sandbox(operands[0]));
  if (detach) return run_detached(pool, operands[0], std::move(body));
  const ResultFile result = TRY(ResultFile::open(result_path));
  Json last;
  auto status = exec_in_sandbox(pool, operands[0], std::move(body), options, last);
  if (const Json* record = JsonObject(last).find("exec")) TRY(result.write(dump_json(*record) + "\n"));
  return status;
}

}  // namespace mayfly::cli
