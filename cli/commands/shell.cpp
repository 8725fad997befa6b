// `mayfly shell` and `mayfly-sh`: a command or a shell in the project's sandbox.

#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/project/sandbox.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/base/version.h"

namespace mayfly::cli {
namespace {

constexpr const char* sh_help =
    "Usage: mayfly-sh [SHELL OPTIONS] [-c TEXT [NAME [ARGUMENT...]] | SCRIPT [ARGUMENT...]]\n\n"
    "Stand in for a shell, and run everything in the project's sandbox, as `mayfly shell` does.\n"
    "The arguments go to the sandbox's bash. If no sandbox can be had, the status is 125.\n\n"
    "Examples:\n"
    "  mayfly-sh -c 'npm test'\n"
    "  make SHELL=mayfly-sh\n";

void declare_options(Arguments& arguments, RunOptions& options, PoolClient& pool) {
  options.settings.declare(arguments, {"from", "entrypoint"});
  arguments.flag("--emulate", options.emulate, "Run on an emulated KVM host: slow, and no hardware boundary");
  pool.declare(arguments);
}

// An agent may hide variables from its shell or add its own, and its folder may lie in another project.
Result<> take_surroundings_of(const std::string& pid) {
  const std::string variables = TRY(read_file(fmt::format("/proc/{}/environ", pid), 16 * MiB));
  TRY(check(::chdir(fmt::format("/proc/{}/cwd", pid).c_str()), "cannot go to the folder of process {}", pid));
  ::clearenv();
  for (const auto entry : split(variables, '\0')) {
    const std::string name = variable_name(entry);
    if (name.size() < entry.size())
      ::setenv(name.c_str(), std::string(entry.substr(name.size() + 1)).c_str(), 1);
  }
  return {};
}

}  // namespace

Result<int> shell_command(const Words& words) {
  Arguments arguments(
      "mayfly shell [OPTIONS] [-c TEXT | -- COMMAND...]",
      "Run a shell or a command in the project's sandbox, and start that if there is none.\n"
      "The project is mounted live at its own path, and its mayfly.json holds once you trust it.\n"
      "Unlike the defaults below, the image is dev, the limits fit a build, and the sandbox ends\n"
      "after 30 idle minutes or 12 hours. -e and -w hold for this command only.",
      "  mayfly shell\n"
      "  mayfly shell -c 'npm ci && npm test'\n"
      "  mayfly shell -p 3000:3000 -- npm run dev\n");
  Words texts;
  RunOptions options;
  PoolClient pool;
  arguments.options("-c,--command", "TEXT", texts, "Run this shell text");
  declare_options(arguments, options, pool);
  ProjectCommand command{.words = TRY(arguments.parse_command(words)),
                         .relay = RelayOptions::for_own_streams(),
                         .tells_of_options = true};
  if (texts.size() + (command.words.empty() ? 0 : 1) > 1)
    return with_hint(fail("give one -c TEXT, or a command, or neither"), "put quotes around the text");
  command.is_for_shell = command.words.empty();
  if (!texts.empty()) command.words = {"-c", "--", texts[0]};
  return run_in_project(pool, TRY(ProjectPlan::make(options)), command);
}

// The guest's shell reads the arguments, so they mean just what they mean to a shell.
Result<int> sh_program(const Words& words) {
  if (words == Words{"--help"} || words == Words{"--version"}) {
    TRY(write_all(STDOUT_FILENO, words[0] == "--help" ? sh_help : "mayfly-sh " MAYFLY_VERSION "\n"));
    return 0;
  }
  const RunOptions none;
  return run_in_project(PoolClient(), TRY(ProjectPlan::make(none)),
                        {.words = words, .is_for_shell = true, .relay = RelayOptions::for_own_streams()});
}

// mayfly-sh for `mayfly agent --outside`, whose process id and options come first.
Result<int> agent_shell_command(const Words& words) {
  if (words.empty()) return fail("this command is only for `mayfly agent --outside`");
  const std::string folder = TRY(real_path("."));
  if (const auto taken = take_surroundings_of(words[0]); !taken)
    return in_context("`mayfly agent` has ended", taken.error());
  Arguments arguments("mayfly agent-shell PID [OPTIONS] -- ARGUMENTS...", "");
  RunOptions options;
  PoolClient pool;
  declare_options(arguments, options, pool);
  const Words for_shell = TRY(arguments.parse_command({words.begin() + 1, words.end()}));
  ProjectPlan plan = TRY(ProjectPlan::make(options));
  plan.for_command.workdir = folder;
  return run_in_project(pool, plan,
                        {.words = for_shell, .is_for_shell = true, .relay = RelayOptions::for_own_streams()});
}

}  // namespace mayfly::cli
