// `mayfly shell` and `mayfly-sh`: a command or a shell in the project's sandbox.

#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/project/sandbox.h"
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

// Nothing can come from /dev/null, and a job in the background would be stopped for reading its terminal.
bool can_read_input() {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  if (foreground > 0) return foreground == ::getpgrp();
  struct stat null {};
  const auto input = status_of(STDIN_FILENO);
  return !(input && ::stat("/dev/null", &null) == 0 && S_ISCHR(input->st_mode) &&
           input->st_rdev == null.st_rdev);
}

// A terminal merges stdout with stderr and rewrites line ends, so there is none if a stream is redirected.
RelayOptions own_streams() {
  const bool reads = can_read_input();
  return {.interactive = reads,
          .terminal = reads && ::isatty(STDIN_FILENO) != 0 && ::isatty(STDOUT_FILENO) != 0 &&
                      ::isatty(STDERR_FILENO) != 0};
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
  options.settings.declare(arguments, {"from", "entrypoint"});
  arguments.flag("--emulate", options.emulate, "Run on an emulated KVM host: slow, and no hardware boundary");
  pool.declare(arguments);
  ProjectCommand command{
      .words = TRY(arguments.parse_command(words)), .relay = own_streams(), .tells_of_options = true};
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
                        {.words = words, .is_for_shell = true, .relay = own_streams()});
}

}  // namespace mayfly::cli
