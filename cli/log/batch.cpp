#include "cli/log/batch.h"

#include <deque>
#include <future>
#include <unordered_map>

#include "cli/log/lines.h"
#include "cli/streams.h"
#include "lib/base/files.h"
#include "lib/base/glob.h"
#include "lib/base/text.h"
#include "sandbox/machine/leftovers.h"
#include "workspace/paths.h"

namespace mayfly::cli {
namespace {

// A relative one matches at any depth.
Words pattern_for(std::string_view path) {
  Words pattern = path.starts_with('/') ? Words() : Words{"**"};
  for (const auto name : split(path, '/')) {
    if (!name.empty() && name != ".") pattern.emplace_back(name);
  }
  return pattern;
}

// Whether the pattern names this path or a folder above it, or for a whole folder may name something in it.
bool fits(const Words& pattern, std::string_view path) {
  GlobWalk walk(pattern, glob_fits_or_equals);
  for (const auto name : split(path, '/')) {
    if (!name.empty() && !walk.is_match()) walk.step(name);
  }
  return walk.is_match() || (path.ends_with('/') && walk.may_go_on());
}

bool has_any(const LoggedRun& run, std::initializer_list<Fact> facts) {
  return std::ranges::any_of(facts, [&](Fact fact) { return !run.matches[fact].empty(); });
}

}  // namespace

void Batch::declare(Arguments& arguments) {
  arguments.options("--label", "KEY[=VALUE]", selection_.labels, "Only the runs with this label");
  arguments.option("--since", "DURATION", since_, "Only those that started no longer ago than this");
  arguments.options("--path", "GLOB", paths_,
                    "Only those that wrote, read or may have read this file or folder");
  arguments.options("--host", "GLOB", hosts_, "Only those that contacted this host, or were denied it");
  arguments.option("--pool", "SOCKET|URL", pool_option_, "Ask this pool or gateway");
}

Result<> Batch::check_options() {
  if (!since_.empty()) {
    const auto age = parse_duration(since_);
    if (!age) return in_context("--since", age.error());
    selection_.set_since(*age);
  }
  for (const auto& [flag, values] :
       {std::pair("--label", &selection_.labels), {"--path", &paths_}, {"--host", &hosts_}}) {
    if (std::ranges::count(*values, "") > 0) return fail("{} needs a value", flag);
  }
  for (std::string& host : hosts_) {
    if (std::ranges::count(host, ':') == 1 || host.find('/') != std::string::npos)
      return fail("--host takes a name or an address, with no port or path, but got '{}'", host);
    host = to_lower(host.ends_with('.') ? host.substr(0, host.size() - 1) : host);
  }
  for (const auto& path : paths_)
    host_paths_.push_back(workspace::resolve_on_host(TRY(real_path(".")), path));
  return {};
}

// People also name a file as their shell completes it, so a path that leads into a mount counts as the
// guest's.
void Batch::find_paths(LoggedRun& run) const {
  std::vector<Words> patterns;
  for (const auto& path : paths_) patterns.push_back(pattern_for(is_utf8(path) ? path : printable(path)));
  for (const auto& path : host_paths_) {
    for (const auto& [guest, host] : run.mounts) {
      if (const auto inside = host.empty() ? std::nullopt : workspace::path_under(path, host))
        patterns.push_back(pattern_for(fmt::format("{}/{}", guest, *inside)));
    }
  }
  for (const Fact fact : {Fact::read, Fact::maybe_read, Fact::written}) {
    std::ranges::copy_if(
        run.facts[fact], std::back_inserter(run.matches[fact]), [&](const std::string& path) {
          return std::ranges::any_of(patterns, [&](const Words& pattern) { return fits(pattern, path); });
        });
  }
}

// For a run that has had its last record, and whose `start` was selected if it has one. Notes what matched.
bool Batch::is_chosen(LoggedRun& run) const {
  if (!run.has_started && !run.mounts.empty() && !has_pool_chosen_) ++in_part_;
  if (!run.has_started && (!selection_.labels.empty() || selection_.since())) return false;
  run.finish([this](const std::string& id) { return live_in_pool_.contains(id) || is_alive(home_, id); });
  if (!paths_.empty()) find_paths(run);
  for (const Fact fact : {Fact::contacted, Fact::denied}) {
    std::ranges::copy_if(
        run.facts[fact], std::back_inserter(run.matches[fact]), [&](const std::string& host) {
          return std::ranges::any_of(
              hosts_, [&](const std::string& glob) { return glob_fits_or_equals(glob, host); });
        });
  }
  return (paths_.empty() || has_any(run, {Fact::read, Fact::maybe_read, Fact::written})) &&
         (hosts_.empty() || has_any(run, {Fact::contacted, Fact::denied}));
}

// Several sandboxes may have appended to it.
Result<> Batch::read_file(const std::string& path) const {
  std::map<std::string, LoggedRun> runs;
  std::set<std::string> passed_over;
  TRY(read_log(path, files_, [&](const Json& record) {
    const std::string id = field_text(record, "sandbox");
    LoggedRun& run = runs[id];
    if (!run.has_started && member(record, "event") == "start" && !selection_.takes(record))
      passed_over.insert(id);
    run.add(record);
    return Result<>();
  }));
  for (auto& [id, run] : runs) {
    run.id = id;
    run.log = path;
    if (!passed_over.contains(id)) TRY(offer(run));
  }
  return {};
}

Result<std::vector<LoggedRun>> Batch::read_chosen(std::span<const LogSource> sources) const {
  std::vector<LoggedRun> runs;
  for (const LogSource& source : sources) {
    if (!source.path.empty() && !selection_.may_take(source.path)) continue;
    LoggedRun run{.id = source.id, .log = source.path};
    bool is_passed_over = false;
    const auto read = source.read(files_, [&](const Json& record) -> Result<> {
      is_passed_over = !run.has_started && member(record, "event") == "start" && !selection_.takes(record);
      if (is_passed_over) return fail("it is not selected");
      run.add(record);
      return {};
    });
    // A pool or `mayfly gc` may have removed the log meanwhile.
    if (is_passed_over || (!read && read.error().errnum == ENOENT)) continue;
    TRY(read);
    if (is_chosen(run)) runs.push_back(std::move(run));
  }
  return runs;
}

// Parsing takes nearly all of the time, so a few threads read ahead.
Result<> Batch::read_runs(std::span<const LogSource> sources) const {
  constexpr std::size_t runs_per_thread = 32;
  const std::size_t threads = std::min(std::thread::hardware_concurrency(), 8U) + 1;
  std::deque<std::future<Result<std::vector<LoggedRun>>>> ahead;
  for (; !sources.empty() || !ahead.empty(); ahead.pop_front()) {
    while (!sources.empty() && ahead.size() < threads) {
      const auto some = sources.first(std::min(runs_per_thread, sources.size()));
      sources = sources.subspan(some.size());
      ahead.push_back(std::async([this, some] { return read_chosen(some); }));
    }
    const std::vector<LoggedRun> runs = TRY(ahead.front().get());
    for (const LoggedRun& run : runs) TRY(take_(run));
  }
  return {};
}

// A run's part on this machine is read with the pool's, and taken out of `here`.
Result<> Batch::read_pool(const PoolClient& pool, std::vector<LogSource>& here) {
  const std::vector<LogSource> live = TRY(LogSource::live_in_pool(pool));
  for (const LogSource& source : live) live_in_pool_.insert(source.id);
  has_pool_chosen_ = !selection_.labels.empty() || selection_.since();
  std::unordered_map<std::string, LogSource*> own_parts;
  for (LogSource& source : here) own_parts.emplace(source.id, &source);

  std::optional<LoggedRun> run;
  bool is_whole_here = false;
  bool is_new = true;  // a pool that shares its state folder with a client may send that one's log too
  std::set<std::string> seen;
  const auto begin = [&](const std::string& id) -> Result<> {
    if (run && is_new) TRY(offer(*run));
    run = LoggedRun{.id = id};
    is_new = seen.insert(id).second;
    if (const auto own = own_parts.find(id); own != own_parts.end()) {
      run->log = own->second->path;
      TRY(read_log(run->log, files_, [&](const Json& record) {
        run->add(record);
        return Result<>();
      }));
    }
    is_whole_here = run->has_started;
    return {};
  };
  RecordReader reader("the pool's logs", files_, [&](const Json& record) -> Result<> {
    if (const std::string id = field_text(record, "sandbox"); !run || id != run->id) TRY(begin(id));
    if (!is_whole_here) run->add(record);
    return {};
  });
  api::Target target = api::get_logs().with("inputs", false);
  for (const auto& label : selection_.labels) target = target.with("label", label);
  if (!since_.empty()) target = target.with("since", since_);
  TRY(TRY(pool.open(target)).receive(std::bind_front(&RecordReader::feed, &reader)));
  TRY(reader.finish());
  if (run && is_new) TRY(offer(*run));

  // The pool also has the log of a live sandbox that was given a file of its own.
  for (const LogSource& source : live) {
    if (!pool.is_remote() && seen.insert(source.id).second) TRY(read_runs({&source, 1}));
  }
  std::erase_if(here, [&](const LogSource& source) { return seen.contains(source.id); });
  return {};
}

Result<> Batch::read(const Words& files, bool needs_files, const Take& take) {
  TRY(check_options());
  files_ = needs_files || !paths_.empty() ? FileRecords::without_inputs : FileRecords::none;
  take_ = take;
  home_ = TRY(Home::open());
  TRY(read_all(files));
  if (in_part_ > 0) {
    tell_user(
        fmt::format("warning: most of the log of {} run(s) is on a server, and is not counted; name its "
                    "gateway with --pool",
                    in_part_.load()));
  }
  return {};
}

Result<> Batch::read_all(const Words& files) {
  if (!files.empty() && !pool_option_.empty())
    return fail("--pool has logs of its own, so it excludes files");
  std::set<std::string> seen;
  for (const auto& path : files) {
    if (seen.insert(real_path(path).value_or(path)).second) TRY(read_file(path));
  }
  if (!files.empty()) return {};

  std::vector<LogSource> here = LogSource::all_here(home_);
  if (!pool_option_.empty()) return read_pool(PoolClient(pool_option_), here);
  if (const PoolClient pool; pool.is_remote()) {
    if (const auto asked = read_pool(pool, here); !asked)
      return with_hint(Failure(asked.error()), "with MAYFLY_POOL='' only the logs on this machine are read");
  }
  return read_runs(here);
}

}  // namespace mayfly::cli
