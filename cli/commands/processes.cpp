// The commands that act on a command in a pool's sandbox: `ps`, `attach` and `kill`.
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/commands/report.h"
#include "cli/remote/relay.h"
#include "lib/base/text.h"

namespace mayfly::cli {
namespace {

Result<api::Target> command_target(const api::Route& route, Arguments& arguments, const Words& words) {
  const Words operands = TRY(arguments.parse(words, 2));
  if (operands.size() != 2) return fail("name a sandbox and one of its commands; `mayfly ps ID` lists them");
  return route(operands[0], operands[1]);
}

// A number, or a name with or without its SIG.
Result<unsigned> parse_signal(const std::string& text) {
  const std::string name = to_lower(text);
  for (int number = 1; number < NSIG; ++number) {
    const char* known = ::sigabbrev_np(number);
    const std::string bare = known != nullptr ? to_lower(known) : std::to_string(number);
    if (name == std::to_string(number) || name == bare || name == "sig" + bare) return number;
  }
  return fail("'{}' is no signal; give a number, or a name such as TERM", text);
}

std::string table_of(const api::CommandList& list) {
  const auto row = [](const auto&... cells) { return fmt::format("{:26}{:9}{:8}{:10}{:9} {}\n", cells...); };
  std::string table = row("COMMAND_ID", "STATE", "STATUS", "TIME", "USER", "COMMAND");
  for (const auto& one : list.commands) {
    Words words = one.command;
    for (std::string& word : words) word = shell_quote(word);
    const std::string line = one.context ? "eval in " + *one.context : join(words, " ");
    table += row(printable(one.command_id), printable(one.state),
                 one.exit_code ? std::to_string(*one.exit_code) : "-", in_whole_seconds(one.duration_ms),
                 printable(one.user), printable(line.substr(0, 200)));
  }
  return table;
}

}  // namespace

Result<int> ps_command(const Words& words) {
  Arguments arguments(
      "mayfly ps [OPTIONS] ID", "List a sandbox's commands, running and ended, oldest first.",
      "  mayfly ps --json \"$id\" | jq -r '.[] | select(.state == \"running\").command_id'\n");
  ReportOptions common(arguments);
  const std::string id = TRY(parse_sandbox(arguments, words));
  const Json answer = TRY(common.pool.call(api::list_commands(id)));
  TRY(common.show(answer.value("commands", Json()), table_of(TRY(api::read<api::CommandList>(answer)))));
  return 0;
}

Result<int> attach_command(const Words& words) {
  Arguments arguments("mayfly attach [OPTIONS] ID COMMAND",
                      "Print a command's output, of which the last 1 MiB is kept, and follow it to its end.\n"
                      "The status is the command's. Ctrl-C leaves the command running.",
                      "  mayfly attach --no-follow \"$id\" \"$server\"\n");
  RelayOptions options{.attached = true};
  bool no_follow = false;
  std::string from = "0";
  PoolClient pool;
  arguments.flag("--no-follow", no_follow,
                 "Print only what there is; the status is 0 if the command still runs");
  arguments.option("--from", "OFFSET", from, "Skip this many bytes of stdout and stderr together");
  arguments.flag("-i,--interactive", options.interactive,
                 "Pass standard input on, to a command started with -i");
  pool.declare(arguments);
  const auto target = TRY(command_target(api::attach_command, arguments, words));
  if (options.interactive)
    options.terminal =
        TRY(api::read<api::CommandInfo>(pool.call(api::inspect_command(target.id, target.item)))).terminal;
  api::Request request = TRY(pool.open(target.with("from", from).with("follow", !no_follow)));
  Json last;
  return relay_answer(pool, request, options, last);
}

Result<int> kill_command(const Words& words) {
  Arguments arguments("mayfly kill [OPTIONS] ID COMMAND",
                      "Send a signal to a command's process group. `mayfly attach` waits for its end.",
                      "  mayfly kill -s INT \"$id\" \"$server\"\n");
  std::string signal = "TERM";
  PoolClient pool;
  arguments.option("-s,--signal", "SIGNAL", signal, "A name or a number (default: TERM)");
  pool.declare(arguments);
  const auto target = TRY(command_target(api::signal_command, arguments, words));
  TRY(pool.call(target, dump_json(api::Signal{{TRY(parse_signal(signal))}})));
  return 0;
}

}  // namespace mayfly::cli
