// mayfly: finds the command and reports its failure.

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/text.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/delegation.h"
#include "cli/doctor.h"
#include "sandbox/execution.h"

namespace mayfly::cli {
namespace {

Result<int> doctor_command(const Words& words) {
  Arguments arguments("mayfly doctor [--json]",
                      "Check that this machine can run sandboxes, and say how to fix it if not.");
  bool json = false;
  arguments.flag("--json", json, "Report as JSON");
  TRY(arguments.parse(words, 0));
  return doctor(json);
}

struct Subcommand {
  const char* name;
  Result<int> (*run)(const Words&);
  const char* summary;
};

constexpr std::array subcommands{
    Subcommand{"run", run_command, "Run one command in a new microVM"},
    Subcommand{"image", image_command, "Import, pull, build, list and remove images"},
    Subcommand{"log", log_command, "Show what crossed a sandbox's boundary"},
    Subcommand{"stats", stats_command, "Sum up past runs"},
    Subcommand{"gc", gc_command, "Trim logs and caches, and sweep up after crashes"},
    Subcommand{"doctor", doctor_command, "Check this machine"},
    Subcommand{"emulate", emulate_command, "Run a command on an emulated KVM host, for development"},
};

std::string help() {
  std::string text =
      "Usage: mayfly COMMAND [OPTIONS]\n\nRun untrusted code in a microVM that lives for one task.\n\n";
  for (const Subcommand& command : subcommands)
    text += fmt::format("  {:9}{}\n", command.name, command.summary);
  return text + "\n`mayfly COMMAND --help` lists a command's options.\n";
}

Result<int> dispatch(const Words& words) {
  if (words.empty()) {
    TRY(write_all(STDERR_FILENO, help()));
    return failure_status;
  }
  const std::string& name = words[0];
  if (name == "--version" || name == "--help" || name == "-h" || name == "help") {
    TRY(write_all(STDOUT_FILENO, name == "--version" ? "mayfly " MAYFLY_VERSION "\n" : help()));
    return 0;
  }
  Words names;
  for (const Subcommand& command : subcommands) {
    if (name == command.name) return command.run({words.begin() + 1, words.end()});
    names.emplace_back(command.name);
  }
  return fail("unknown command '{}'; the nearest known one is '{}'", name, nearest(name, names));
}

// Or the first file that we open would take a standard stream's place.
void fill_closed_streams() {
  for (Fd null(::open("/dev/null", O_RDWR)); null && null.get() <= STDERR_FILENO;) {
    null.release();
    null.reset(::open("/dev/null", O_RDWR));
  }
}

}  // namespace
}  // namespace mayfly::cli

int main(int argc, char** argv) {
  using namespace mayfly;
  cli::fill_closed_streams();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  const auto status = cli::original_words({argv + 1, argv + argc}).and_then(cli::dispatch);
  if (!status) report("mayfly", status.error());
  return status.value_or(failure_status);
}
