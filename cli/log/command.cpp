// `mayfly log`: its options, and finding the run.

#include <algorithm>
#include <set>

#include "cli/commands/commands.h"
#include "cli/log/list.h"
#include "cli/log/page.h"
#include "cli/log/source.h"
#include "cli/log/suggestion.h"
#include "cli/log/unread.h"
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

Result<> suggest(const LogSource& source) {
  Suggestion suggestion;
  UnreadFiles unread;
  TRY(source.read(FileRecords::all, [&](const Json& record) {
    suggestion.add(record);
    unread.add(record);
    return Result<>();
  }));
  TRY(print_line(suggestion.policy()).and_then(flush_lines));
  std::ranges::for_each(suggestion.notes(), tell_user);
  std::ranges::for_each(unread.notes(), tell_user);
  return {};
}

Result<> show(const LogSource& source, const Home& home, const Options& options) {
  using Folding = Page::Folding;
  const bool shows_each = options.all || !options.events.empty();
  Page page(shows_each ? Folding::none : options.follow ? Folding::between_commands : Folding::to_fit);
  const auto take = [&](const Json& record) -> Result<> {
    if (!options.events.empty() && !options.events.contains(field_text(record, "event"))) return {};
    return options.json ? print_line(dump_json(record)) : page.add(record);
  };
  const auto caught_up = [&] { return page.flush().and_then(flush_lines); };
  const Result<> read =
      options.follow ? source.follow(home, take, caught_up) : source.read(FileRecords::all, take);
  TRY(caught_up());
  if (read && page.has_folded()) TRY(print_line("Some records are folded together; --all shows each."));
  return read;
}

// Without --pool, the pool that $MAYFLY_POOL names is asked only for what has no whole log here.
Result<LogSource> find_source(const Home& home, const PoolClient& pool, bool pool_given,
                              const std::string& wanted) {
  if (!pool_given) {
    auto here = LogSource::find_here(home, wanted);
    if (here && !here->id.empty() && pool.is_remote()) here->pool = &pool;
    if (here || here.error().kind != ErrorKind::not_found || wanted.empty() || !TRY(pool.is_chosen(false)))
      return here;
  }
  LogSource source = TRY(LogSource::find_in_pool(pool, wanted));
  if (pool.is_remote()) source.path = LogSource::find_by_id(home, source.id).path;
  return source;
}

Result<> run(const Words& words) {
  Arguments arguments("mayfly log [OPTIONS] [ID|NAME|FILE]",
                      "Show what crossed a sandbox's boundary; by default the latest one's.",
                      "  mayfly log --list --label batch=7 --path answers.json\n"
                      "  mayfly log --follow --event exec,request\n"
                      "  mayfly log --suggest >policy.json\n"
                      "  mayfly log --json | jq -r .event\n");
  Options options;
  Words events;
  Batch batch;
  arguments.flag("--all", options.all, "Show every record, and fold no folders or hosts");
  arguments.options("--event", "NAME[,NAME]", events, "Show every record of these events, and no others");
  arguments.flag("-f,--follow", options.follow, "Go on until the sandbox has ended");
  arguments.flag("--suggest", options.suggest,
                 "Print the policy that would have allowed what was denied, and name what was never read");
  arguments.flag("--json", options.json, "Print the records as JSON Lines, or the list as JSON");
  arguments.flag("--list", options.list, "List the logged runs instead");
  batch.declare(arguments);
  const Words operands = TRY(arguments.parse(words, 1));
  options.events = TRY(parse_events(events));
  const bool picks_records = options.follow || !events.empty();
  if ((options.list && options.suggest) || ((options.list || options.suggest) && picks_records))
    return fail("--list and --suggest go with neither each other, --follow nor --event");
  if (options.list && !operands.empty())
    return fail("--list takes no id; choose runs with --label or --since");
  if (options.list) return list_runs(batch, options.json);
  if (batch.is_narrowed())
    return fail("--label, --since, --path and --host choose runs, so they need --list");

  const Home home = TRY(Home::open());
  const std::string& socket = batch.pool_option();
  const PoolClient pool = socket.empty() ? PoolClient() : PoolClient(socket);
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
