// `mayfly log`: its options, and the list of runs.

#include <algorithm>
#include <set>

#include "cli/commands/commands.h"
#include "cli/log/page.h"
#include "cli/log/source.h"
#include "cli/log/suggestion.h"
#include "cli/project/sandbox_record.h"
#include "cli/streams.h"
#include "lib/base/error_kind.h"
#include "lib/base/text.h"
#include "lib/log/events.h"

namespace mayfly::cli {
namespace {

struct Options {
  bool json = false;
  bool list = false;
  bool all = false;
  bool follow = false;
  bool suggest = false;
  std::set<std::string> events;  // empty for all
};

Result<std::set<std::string>> parse_events(const Words& lists) {
  const Words known(log_event_names.begin(), log_event_names.end());
  std::set<std::string> events;
  for (const auto& list : lists) {
    for (const auto name : split(list, ',')) {
      if (std::ranges::count(known, trim(name)) == 0)
        return fail("--event: unknown event '{}'; the nearest known one is '{}'", name, nearest(name, known));
      events.emplace(trim(name));
    }
  }
  return events;
}

Result<Json> sum_up(const LogSource& source) {
  Json run{{"sandbox", source.id}, {"log", source.path}};
  // A log from before `exec_start` existed has only `exec` records.
  std::uint64_t started = 0;
  std::uint64_t ended = 0;
  TRY(source.read(true, [&](const Json& record) {
    const std::string event = field_text(record, "event");
    if (event == "start")
      run.update({{"time", member(record, "time")}, {"command", member(record, "command")}});
    if (event == "end")
      run.update({{"reason", member(record, "reason")}, {"exit_code", member(record, "exit_code")}});
    if (event == "exec_start" || event == "exec") {
      ++(event == "exec" ? ended : started);
      run.emplace("first_command", member(record, "command"));
    }
    return Result<>();
  }));
  run["commands"] = std::max(started, ended);
  return run;
}

std::string command_of(const Json& run) {
  if (!member(run, "command").empty()) return words_of(member(run, "command"));
  const std::uint64_t count = field_count(run, "commands");
  if (count == 0) return "(kept; no commands)";
  return fmt::format("(kept; {} command{}) {}", count, count == 1 ? "" : "s",
                     words_of(member(run, "first_command")));
}

Result<> list_runs(const std::vector<LogSource>& sources, bool json) {
  Json runs = Json::array();
  for (const LogSource& source : sources) {
    const Json run = TRY(sum_up(source));
    if (json) {
      runs.push_back(run);
      continue;
    }
    TRY(print_line(printable(fmt::format("{}  {:24}  {:9} {:>3}  {:.60}", source.id, field_text(run, "time"),
                                         run.contains("reason") ? field_text(run, "reason") : "no end",
                                         field_text(run, "exit_code"), command_of(run)))));
  }
  return json ? print_line(dump_json(runs, 2)) : Result<>();
}

Result<> suggest(const LogSource& source) {
  Suggestion suggestion;
  TRY(source.read(true, [&](const Json& record) {
    suggestion.add(record);
    return Result<>();
  }));
  TRY(print_line(suggestion.policy()).and_then(flush_lines));
  for (const auto& note : suggestion.notes()) tell_user(note);
  return {};
}

Result<> show(const LogSource& source, const Home& home, const Options& options) {
  Page page(!options.all && options.events.empty());
  const auto take = [&](const Json& record) -> Result<> {
    if (!options.events.empty() && !options.events.contains(field_text(record, "event"))) return {};
    return options.json ? print_line(dump_json(record)) : page.add(record);
  };
  const auto caught_up = [&] { return page.flush().and_then(flush_lines); };
  const Result<> read = options.follow ? source.follow(home, take, caught_up) : source.read(false, take);
  TRY(caught_up());
  if (read && page.has_folded()) TRY(print_line("Some records are folded together; --all shows each."));
  return read;
}

// Without --pool, the pool that $MAYFLY_POOL names is asked only for an id that has no log here.
Result<LogSource> find_source(const Home& home, const PoolClient& pool, bool pool_given,
                              const std::string& wanted) {
  if (pool_given) return LogSource::find_in_pool(pool, wanted);
  auto here = LogSource::find_here(home, wanted);
  if (here || here.error().kind != ErrorKind::not_found || wanted.empty() || !TRY(pool.is_chosen(false)))
    return here;
  return LogSource::find_in_pool(pool, wanted);
}

Result<> run(const Words& words) {
  Arguments arguments("mayfly log [OPTIONS] [ID|FILE]",
                      "Show what crossed a sandbox's boundary; by default the latest one's.",
                      "  mayfly log --list\n"
                      "  mayfly log --follow --event exec,request\n"
                      "  mayfly log --suggest >policy.json\n"
                      "  mayfly log --json | jq -r .event\n");
  Options options;
  Words events;
  std::string socket;
  arguments.flag("--all", options.all, "Show every record, and fold no folders or hosts");
  arguments.options("--event", "NAME[,NAME]", events, "Show every record of these events, and no others");
  arguments.flag("-f,--follow", options.follow, "Go on until the sandbox has ended");
  arguments.flag("--suggest", options.suggest, "Print the policy that would have allowed what was denied");
  arguments.flag("--list", options.list, "List the logged runs instead");
  arguments.flag("--json", options.json, "Print the records as JSON Lines, or the list as JSON");
  arguments.option("--pool", "SOCKET", socket, "Ask this mayfly-pool for the log");
  const Words operands = TRY(arguments.parse(words, 1));
  options.events = TRY(parse_events(events));
  const bool picks_records = options.follow || !events.empty();
  if ((options.list && options.suggest) || ((options.list || options.suggest) && picks_records))
    return fail("--list and --suggest go with neither each other, --follow nor --event");

  const Home home = TRY(Home::open());
  const PoolClient pool = socket.empty() ? PoolClient() : PoolClient(socket);
  if (options.list)
    return list_runs(socket.empty() ? LogSource::all_here(home) : TRY(LogSource::all_in_pool(pool)),
                     options.json);
  std::string wanted = operands.empty() ? "" : operands[0];
  if (wanted == ".") wanted = TRY(project_sandbox_id(pool.address()));
  const LogSource source = TRY(find_source(home, pool, !socket.empty(), wanted));
  return options.suggest ? suggest(source) : show(source, home, options);
}

}  // namespace

Result<int> log_command(const Words& words) {
  const Result<> done = run(words).and_then(flush_lines);
  // A reader that has seen enough, as `head` does, is no failure.
  if (done || (done.error().errnum == EPIPE && std::ferror(stdout) != 0)) return 0;
  return Failure(done.error());
}

}  // namespace mayfly::cli
