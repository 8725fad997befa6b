#include "cli/run.h"

#include <unistd.h>

#include "base/terminal.h"
#include "cli/commands.h"
#include "cli/remote/run.h"
#include "cli/streams.h"
#include "program/delegation.h"
#include "sandbox/task_request.h"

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

Result<> write_result(const Fd& file, const std::string& path, const Ending& ending) {
  const auto written = file ? write_all(file.get(), ending.record) : Result<>();
  return written ? written : in_context(path, written.error());
}

}  // namespace

Result<int> run_here(RunPlan plan, const AfterTask& after_task) {
  Timings timings;
  const RunOptions& options = plan.options;
  const rootfs::Image image =
      TRY(rootfs::open_image(TRY(Home::open()), TRY(Install::find()), plan.spec.image));
  const Words argv = TRY(full_command(plan.spec, image.config, plan.command));
  const Host host = TRY(Host::open());
  if (!host.cgroup_parent && ::geteuid() != 0) TRY(restart_with_cgroup(plan.as_words()));
  const auto warnings = TRY(check_enforceable(host, plan.spec));
  for (const auto& warning : warnings) tell_user(warning);
  timings.mark("check host");

  auto egress = TRY(Egress::launch(plan.spec.egress, host.install));
  LiveId id = TRY(LiveId::create(host.home));
  auto workspace = TRY(Workspace::prepare(plan.spec.workspace, host.home, id.id));
  const Fd result =
      options.result.empty() ? Fd() : TRY(open_file(options.result, O_WRONLY | O_CREAT | O_TRUNC, 0666));
  timings.mark("pack mounts");
  const StartRequest request{host, image, Shape::of(plan.spec), tell_user, timings};
  ReadyMachine vm = TRY((plan.spec.cold ? boot_machine : restore_machine)(request, std::move(id)));

  // Until here a signal just ends the process, and the lifeline the VM. From here the log gets its end.
  const Signals signals = TRY(Signals::hold({SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH}));
  const auto sandbox = TRY(Sandbox::create(
      host, image,
      {std::move(plan.spec), std::move(vm), std::move(workspace), argv, tell_user, std::move(egress)}));
  std::optional<SignalListener> listener;
  const auto outcome = [&]() -> Result<Outcome> {
    TRY(sandbox->claim(host));
    timings.mark("claim");
    const auto terminal = options.terminal ? std::optional(guest_window()) : std::nullopt;
    const auto execution =
        TRY(sandbox->start({.argv = argv, .input = options.interactive, .terminal = terminal}));
    listener.emplace(signals, [execution, &sandbox, count = 0](int signal) mutable {
      pass_signal_on(signal, *execution, sandbox->machine(), count);
    });
    Outcome ended = TRY(run_task(*sandbox, options, execution));
    timings.mark("task");
    if (ended.exit_code == 0 && after_task) TRY(after_task(*sandbox));
    return ended;
  }();
  const Ending ending = sandbox->finish(outcome);
  timings.mark("finish");

  if (options.timings) print_timings(timings);
  TRY(write_result(result, options.result, ending));
  TRY(outcome);
  return ending.outcome.exit_code;
}

Result<int> run_command(const Words& words) {
  Arguments arguments(
      "mayfly run [OPTIONS] -- COMMAND...",
      "Run one command in a new microVM, with no network, files or variables but those you give it.\n"
      "The status is the task's; 124 after a time-out; 125 if Mayfly failed; 126 or 127 if the\n"
      "command could not be run.",
      "  mayfly run -v data:/data --timeout 30s -- python3 /data/report.py\n"
      "  mayfly run -v .:/work:rw -w /work --allow-host @pypi -- sh -c 'pip install . && pytest'\n"
      "  mayfly run -v report.pdf:/in.pdf -- pdftotext /in.pdf -\n");
  RunOptions options;
  options.declare(arguments);
  PoolClient pool;
  pool.declare(arguments);
  Words command = TRY(arguments.parse_command(words));
  RunPlan plan =
      TRY(RunPlan::make({"run"}, options, TRY(options.settings.assignments()), std::move(command)));
  if (TRY(pool.is_chosen(options.emulate))) return run_in_pool(pool, plan);
  return options.emulate ? run_emulated(plan) : run_here(std::move(plan));
}

}  // namespace mayfly::cli
