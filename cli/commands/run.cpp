#include "cli/commands/run.h"

#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/commands/exec.h"
#include "cli/streams.h"
#include "lib/base/terminal.h"
#include "lib/program/program.h"
#include "sandbox/start.h"

namespace mayfly::cli {
namespace {

Result<Outcome> run_task(Sandbox& sandbox, const RunOptions& options,
                         const std::shared_ptr<Execution>& execution) {
  std::optional<RawTerminal> raw;
  if (options.terminal && options.interactive) raw.emplace(STDIN_FILENO);
  if (options.interactive) {
    forward_input([execution](std::string_view bytes) { return execution->send_input(bytes); },
                  [execution] { execution->end_input(); });
  }
  OutputWriter writer;
  const Outcome outcome = TRY(sandbox.wait(*execution, std::bind_front(&OutputWriter::write, &writer)));
  TRY(writer.status());
  if (!outcome.complaint.empty()) tell_user(outcome.complaint);
  return outcome;
}

void pass_signal_on(int signal, Execution& execution, Machine& machine, int& stop_signals) {
  if (signal == SIGWINCH) return execution.resize(guest_window());
  execution.cancel(signal);
  if (++stop_signals == signals_to_abandon) machine.kill();
}

}  // namespace

Result<int> run_here(RunPlan plan, const AfterTask& after_task) {
  Timings timings;
  const RunOptions& options = plan.options;
  SandboxPlan sandbox_plan =
      TRY(SandboxPlan::make(TRY(plan.whole_spec()), plan.command, TRY(Home::open()), TRY(Install::find())));
  const Words argv = sandbox_plan.command;
  const Host host = TRY(Host::open());
  if (!host.cgroup_parent && ::geteuid() != 0) TRY(restart_with_cgroup(plan.as_words()));
  timings.mark("check host");

  ResultFile result;
  std::optional<Signals> signals;
  const auto before_logging = [&]() -> Result<> {
    result = TRY(ResultFile::open(options.result));
    // Until here a signal just ends this process, and with it the VM. From here the log must get its end.
    signals.emplace(TRY(Signals::hold({SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH})));
    return {};
  };
  const StartedSandbox started =
      TRY(start_sandbox(host, std::move(sandbox_plan),
                        {.notify = tell_user, .timings = timings, .before_logging = before_logging}));
  Sandbox* const sandbox = started.sandbox.get();
  std::optional<SignalListener> listener;
  const auto outcome = [&]() -> Result<Outcome> {
    TRY(started.claimed);
    if (plan.cpu_weight) sandbox->hold_to({.cpu_weight = *plan.cpu_weight});
    const auto terminal = options.terminal ? std::optional(guest_window()) : std::nullopt;
    const auto execution =
        TRY(sandbox->start({.argv = argv, .input = options.interactive, .terminal = terminal}));
    listener.emplace(*signals, [execution, sandbox, count = 0](int signal) mutable {
      pass_signal_on(signal, *execution, sandbox->machine(), count);
    });
    Outcome ended = TRY(run_task(*sandbox, options, execution));
    timings.mark("task");
    if (ended.exit_code == 0 && after_task) TRY(after_task(*sandbox));
    return ended;
  }();
  const FinalReport report = sandbox->finish(outcome, {});
  timings.mark("finish");

  if (options.timings) print_timings(timings);
  TRY(result.write(report.record));
  TRY(outcome);
  return report.outcome.exit_code;
}

Result<int> run_command(const Words& words) {
  Arguments arguments(
      "mayfly run [OPTIONS] -- COMMAND...",
      "Run one command in a new microVM, with no network, files or variables but those you give it.\n"
      "The status is the task's; 124 after a time-out; 125 if Mayfly failed; 126 or 127 if the\n"
      "command could not be run.",
      "  mayfly run -v data:/data --timeout 30s -- python3 /data/report.py\n"
      "  mayfly run -v .:/work:rw -w /work --allow-host @pypi:read -- sh -c 'pip install . && pytest'\n"
      "  mayfly run -v report.pdf:/in.pdf -- pdftotext /in.pdf -\n");
  RunOptions options;
  options.declare(arguments);
  PoolClient pool;
  pool.declare(arguments);
  Words command = TRY(arguments.parse_command(words));
  RunPlan plan =
      TRY(RunPlan::make({"run"}, options, TRY(options.settings.assignments()), std::move(command)));
  if (TRY(pool.is_chosen(options.emulate))) return run_in_pool(pool, plan);
  // Only a pool can save a sandbox, or renew its secrets.
  if (!plan.spec.setup.command.empty() || !plan.spec.secret_from.empty()) {
    TRY(pool.start_own_if_unnamed(options.emulate));
    return run_in_pool(pool, plan);
  }
  return options.emulate ? run_emulated(plan) : run_here(std::move(plan));
}

}  // namespace mayfly::cli
