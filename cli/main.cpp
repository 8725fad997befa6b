// mayfly: finds the command and reports its failure.

#include <unistd.h>

#include <array>

#include "cli/agent/outside.h"
#include "cli/commands/commands.h"
#include "cli/remote/own_pool.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/base/version.h"
#include "lib/program/program.h"
#include "sandbox/execution.h"

namespace mayfly::cli {
namespace {

struct Subcommand {
  const char* name;
  Result<int> (*run)(const Words&);
  const char* summary;
};

constexpr std::array subcommands{
    Subcommand{"run", run_command, "Run one command in a new microVM"},
    Subcommand{"shell", shell_command, "Work in the project's sandbox, which starts if there is none"},
    Subcommand{"agent", agent_command, "Run a coding agent in a new sandbox of the project"},
    Subcommand{"init", init_command, "Write the project's mayfly.json from its lockfiles"},
    Subcommand{"trust", trust_command, "Show what the project's mayfly.json grants, and agree to it"},
    Subcommand{"create", create_command, "Start a sandbox in a pool, to keep for several commands"},
    Subcommand{"exec", exec_command, "Run a command in such a sandbox"},
    Subcommand{"eval", eval_command, "Run Python in it, with the variables of earlier calls"},
    Subcommand{"ps", ps_command, "List its commands"},
    Subcommand{"attach", attach_command, "Read a command's output"},
    Subcommand{"kill", kill_command, "Send a command a signal"},
    Subcommand{"port", port_command, "Publish one of its ports"},
    Subcommand{"update", update_command, "Move its deadline, or open and shut hosts"},
    Subcommand{"cp", cp_command, "Copy a file or a folder into it or out of it"},
    Subcommand{"diff", diff_command, "Show its changes, or those in a --changes-to folder, as a patch"},
    Subcommand{"apply", apply_command, "Apply the changes in such a folder"},
    Subcommand{"refresh", refresh_command, "Bring the host's later edits into a sandbox"},
    Subcommand{"sync", sync_command, "Write its changes back now"},
    Subcommand{"ls", ls_command, "List a pool's sandboxes"},
    Subcommand{"rm", rm_command, "Write sandboxes' changes back and destroy them"},
    Subcommand{"checkpoint", checkpoint_command, "Save a running sandbox, to start copies of it later"},
    Subcommand{"fork", fork_command, "Start copies of a running sandbox"},
    Subcommand{"pause", pause_command, "Save a sandbox, and free its memory and CPU"},
    Subcommand{"resume", resume_command, "Take up a paused sandbox"},
    Subcommand{"mcp", mcp_command, "Give an agent a sandbox through the Model Context Protocol"},
    Subcommand{"serve", serve_command, "Serve sandboxes over the network, to tenants with keys"},
    Subcommand{"image", image_command, "Import, pull, build, export, push, list and remove images"},
    Subcommand{"log", log_command, "Show what crossed a sandbox's boundary"},
    Subcommand{"stats", stats_command, "Sum up past runs"},
    Subcommand{"gc", gc_command, "Trim logs and caches, and sweep up after crashes"},
    Subcommand{"doctor", doctor_command, "Check this machine"},
    Subcommand{"emulate", emulate_command, "Run a command on an emulated KVM host, for development"},
};

// What Docker has at the top, and Mayfly under `image`.
constexpr std::array<std::pair<const char*, const char*>, 7> image_commands{{{"build", "build"},
                                                                             {"pull", "pull"},
                                                                             {"push", "push"},
                                                                             {"load", "import"},
                                                                             {"save", "export"},
                                                                             {"images", "ls"},
                                                                             {"rmi", "rm"}}};

std::string help() {
  std::string text =
      "Usage: mayfly COMMAND [OPTIONS]\n\nRun untrusted code in a microVM that lives for one task.\n\n";
  for (const Subcommand& command : subcommands)
    text += fmt::format("  {:12}{}\n", command.name, command.summary);
  return text +
         "\n`mayfly COMMAND --help` lists a command's options, and `mayfly --version` prints the version.\n"
         "\nExamples:\n"
         "  mayfly doctor\n"
         "  mayfly run -v data:/data --timeout 30s -- python3 /data/report.py\n";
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
  if (name == keeper_command_name) return keeper_command({words.begin() + 1, words.end()});
  if (name == agent_shell_name) return agent_shell_command({words.begin() + 1, words.end()});
  if (name == agent_tool_name) return agent_tool_command({words.begin() + 1, words.end()});
  Words names;
  for (const Subcommand& command : subcommands) {
    if (name == command.name) return command.run({words.begin() + 1, words.end()});
    names.emplace_back(command.name);
  }
  for (const auto& [dockers, ours] : image_commands) {
    if (name == dockers) return fail("unknown command '{}'; Mayfly's is `mayfly image {}`", name, ours);
  }
  return fail("unknown command '{}'; the nearest known one is '{}'", name, nearest(name, names));
}

}  // namespace
}  // namespace mayfly::cli

int main(int argc, char** argv) {
  using namespace mayfly;
  Words words(argv + 1, argv + argc);
  // mayfly-sh is a symlink to this program. A login shell is started with a dash before its name.
  const std::string name = file_name(argv[0]);
  if (name == "-mayfly-sh") words.insert(words.begin(), "-l");
  if (name == "mayfly-sh" || name == "-mayfly-sh") return run_program("mayfly-sh", words, cli::sh_program);
  return run_program("mayfly", words, cli::dispatch);
}
