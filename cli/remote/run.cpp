// The commands that run something in a pool's sandbox: `run` and `exec`.

#include "cli/remote/run.h"

#include <sys/stat.h>

#include <deque>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/log_reader.h"
#include "cli/remote/body.h"
#include "cli/remote/relay.h"
#include "cli/streams.h"
#include "sandbox/policy.h"

namespace mayfly::cli {
namespace {

// The pool cannot write to this process's streams, and will not wait on a pipe.
bool is_stream(const std::string& path) {
  struct stat status {};
  return path.starts_with("/dev/std") || (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode));
}

Result<> copy_log(const PoolClient& pool, const std::string& id, const Fd& file) {
  return TRY(pool.open("GET", sandbox_target(id, "/log"))).receive([&](std::string_view lines) {
    return write_all(file.get(), lines);
  });
}

// What the pool did not measure was spent on the way there and back.
void print_pool_timings(const Json& last, Clock::duration total) {
  std::deque<std::string> names;
  Timings timings;
  for (const Json* phase : JsonObject(last).array("timings")) {
    const std::chrono::duration<double, std::milli> took(JsonObject(*phase).number("ms").value_or(0));
    timings.phases.push_back({names.emplace_back(field_text(*phase, "phase")).c_str(),
                              std::chrono::duration_cast<Clock::duration>(took)});
    total -= timings.phases.back().took;
  }
  timings.phases.push_back({"socket", total});
  print_timings(timings);
}

Result<Json> exec_body(const Words& env_files, const Words& variables) {
  std::vector<Assignment> assignments;
  for (const auto& path : env_files)
    std::ranges::move(TRY(read_env_file(path)), std::back_inserter(assignments));
  for (const auto& entry : variables) assignments.push_back({&setting_for("env"), entry, "--env"});
  Spec spec = TRY(make_spec(assignments));
  TRY(take_from_environment(spec));
  return Result<Json>(tl::in_place, Json{{"env", spec.env}});
}

}  // namespace

Result<int> run_in_pool(const PoolClient& pool, const RunPlan& plan) {
  const auto started = Clock::now();
  const RunOptions& options = plan.options;
  Json body = TRY(sandbox_body(plan));
  body["command"] = plan.command;
  const Fd log = is_stream(plan.spec.log) ? TRY(open_file(plan.spec.log, O_WRONLY | O_APPEND)) : Fd();
  if (log) body.erase("log");
  const Fd result =
      options.result.empty() ? Fd() : TRY(open_file(options.result, O_WRONLY | O_CREAT | O_TRUNC, 0666));

  Json last;
  auto status =
      relay_command(pool, "/v1/run", std::move(body), {options.interactive, options.terminal, true}, last);
  const Json* end = JsonObject(last).find("end");
  if (end == nullptr) return status;
  if (options.timings) print_pool_timings(last, Clock::now() - started);
  if (const auto written = result ? write_all(result.get(), dump_json(*end) + "\n") : Result<>(); !written)
    return in_context(options.result, written.error());
  if (const auto copied = log ? copy_log(pool, field_text(*end, "sandbox"), log) : Result<>(); !copied)
    return in_context("the boundary log " + plan.spec.log, copied.error());
  return status;
}

Result<int> exec_command(const Words& words) {
  Arguments arguments(
      "mayfly exec [OPTIONS] ID -- COMMAND...",
      "Run a command in a sandbox that `mayfly create` made. The status is as for `mayfly run`.\n"
      "Files and background processes stay for the next command.",
      "  mayfly exec \"$id\" -- pip install -e .\n"
      "  mayfly exec --timeout 5m -w /work \"$id\" -- pytest\n");
  RelayOptions options;
  Words variables;
  Words env_files;
  std::string workdir;
  std::string timeout;
  PoolClient pool;
  arguments.flag("-i,--interactive", options.interactive, "Pass standard input on (default: closed)");
  arguments.flag("-t,--tty", options.terminal, "Give the command a terminal");
  arguments.option("-w,--workdir", "DIR", workdir, "The working folder (default: the sandbox's)");
  arguments.options("-e,--env", "NAME[=VALUE]", variables, "Set a variable; with no value, copy yours");
  arguments.options("--env-file", "FILE", env_files, "Read variables from lines of NAME=VALUE");
  arguments.option("--timeout", "DURATION", timeout,
                   "For this command (default: the sandbox's remaining life)");
  pool.declare(arguments);

  // Options may stand on either side of the id, so the words are read again without it.
  const Words operands = TRY(arguments.parse_command(words));
  if (operands.empty()) return fail("name a sandbox and a command");
  Words rest = words;
  rest.erase(rest.end() - std::ssize(operands));
  const Words command = TRY(arguments.parse_command(rest));
  if (command.empty()) return with_hint(fail("name a sandbox and a command"), "mayfly exec ID -- COMMAND...");

  Json body = TRY(exec_body(env_files, variables));
  body["command"] = command;
  if (!workdir.empty()) body["workdir"] = workdir;
  if (!timeout.empty()) body["timeout"] = timeout;
  Json last;
  return relay_command(pool, sandbox_target(operands[0], "/exec"), std::move(body), options, last);
}

}  // namespace mayfly::cli
