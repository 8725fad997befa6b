#include "cli/log/source.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "cli/log/lines.h"
#include "cli/streams.h"
#include "lib/api/answers.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "sandbox/machine/leftovers.h"

namespace mayfly::cli {
namespace {

constexpr Duration follow_interval = std::chrono::milliseconds(100);

// The sandboxes in a log that have started and not ended.
class OpenSandboxes {
 public:
  void add(const Json& record) {
    const std::string event = field_text(record, "event");
    if (event == "end") can_be_seen_.erase(field_text(record, "sandbox"));
    if (event != "start") return;
    const Json& layers = member(record, "confinement");
    const bool emulated = std::find(layers.begin(), layers.end(), "emulated_kvm") != layers.end();
    can_be_seen_[field_text(record, "sandbox")] = !emulated || environment_variable("MAYFLY_EMULATED");
  }

  bool empty() const { return can_be_seen_.empty(); }

  // An owner that was killed writes no `end`. One inside an emulated host cannot be seen from outside it.
  bool may_run(const Home& home) const {
    return std::ranges::any_of(
        can_be_seen_, [&](const auto& entry) { return !entry.second || is_alive(home, entry.first); });
  }

 private:
  std::map<std::string, bool> can_be_seen_;
};

Result<LogSource> choose(std::vector<LogSource> sources, const std::string& wanted) {
  std::erase_if(sources, [&](const LogSource& source) { return !source.id.starts_with(wanted); });
  if (sources.size() > 1 && !wanted.empty())
    return fail("{} sandboxes have ids that start with '{}'", sources.size(), wanted);
  return sources.empty() ? LogSource{} : sources.back();
}

// Null if it has none.
Json start_of(const LogSource& source) {
  Json start;
  (void)source.read(FileRecords::none, [&](const Json& record) -> Result<> {
    if (field_text(record, "event") != "start") return {};
    start = record;
    return fail("that is enough");
  });
  return start;
}

Result<> read_from_pool(const PoolClient& pool, const api::Target& target, FileRecords files,
                        const TakeRecord& take) {
  RecordReader reader("the pool's log", files, take);
  TRY(TRY(pool.open(target)).receive(std::bind_front(&RecordReader::feed, &reader)));
  return reader.finish();
}

// The latest run with this name, or else the one whose id starts so.
Result<LogSource> find_stored(const PoolClient& pool, const std::string& wanted) {
  std::map<std::string, std::string> named;  // by their times
  std::set<std::string> others;
  const auto target = api::get_logs().with("sandbox", wanted).with("inputs", false);
  TRY(read_from_pool(pool, target, FileRecords::none, [&](const Json& record) {
    const std::string id = field_text(record, "sandbox");
    if (field_text(record, "event") != "start") return Result<>();
    if (field_text(record, "name") == wanted) named[field_text(record, "time")] = id;
    others.insert(id);
    return Result<>();
  }));
  if (named.empty() && others.size() > 1)
    return fail("{} sandboxes have ids that start with '{}'", others.size(), wanted);
  if (others.empty()) return fail(ErrorKind::not_found, "the pool has no such log");
  return LogSource{
      .id = named.empty() ? *others.begin() : named.rbegin()->second, .pool = &pool, .is_stored = true};
}

}  // namespace

std::vector<LogSource> LogSource::all_here(const Home& home) {
  const std::set<std::string> servers = marked_logs(home);
  std::vector<LogSource> sources;
  std::unordered_map<std::string, std::size_t> places;
  for (std::string& path : stored_logs(home)) {
    std::string id = id_of_log(path);
    const auto [place, is_new] = places.emplace(id, sources.size());
    if (is_new) {
      sources.push_back({std::move(id), std::move(path)});
      continue;
    }
    LogSource& source = sources[place->second];
    if (servers.contains(file_name(source.path))) std::swap(source.path, path);
    source.servers_path = std::move(path);
  }
  return sources;
}

Result<std::vector<LogSource>> LogSource::live_in_pool(const PoolClient& pool) {
  const auto all = TRY(api::read<api::SandboxList>(pool.call(api::list_sandboxes())));
  std::vector<LogSource> sources;
  sources.reserve(all.sandboxes.size());
  for (const auto& sandbox : all.sandboxes) sources.push_back({.id = sandbox.id, .pool = &pool});
  return sources;
}

LogSource LogSource::find_by_id(const Home& home, const std::string& id) {
  const std::vector<LogSource> all = all_here(home);
  const auto found = std::ranges::find(all, id, &LogSource::id);
  return found == all.end() ? LogSource{id} : *found;
}

Result<LogSource> LogSource::find_here(const Home& home, const std::string& wanted) {
  if (wanted.find('/') != std::string::npos) return LogSource{.path = wanted};
  std::error_code ignored;
  if (exists(wanted) && !std::filesystem::is_directory(wanted, ignored)) return LogSource{.path = wanted};
  const std::vector<LogSource> all = all_here(home);
  auto by_id = choose(all, wanted);
  const bool is_an_id = by_id && !by_id->path.empty();
  // A short name, such as "db", may happen to be the start of another run's id.
  if (is_an_id && (wanted.empty() || wanted.size() >= 6)) return by_id;
  if (wanted.empty()) return fail(ErrorKind::not_found, "no run has been logged yet");
  const auto named = std::find_if(all.rbegin(), all.rend(), [&](const LogSource& one) {
    return field_text(start_of(one), "name") == wanted;
  });
  if (named != all.rend()) return *named;
  if (is_an_id || !by_id) return by_id;
  return with_hint(fail(ErrorKind::not_found, "'{}' is neither a file nor a sandbox's id or name", wanted),
                   "try `mayfly log --list`");
}

Result<LogSource> LogSource::find_in_pool(const PoolClient& pool, const std::string& wanted) {
  if (const auto known = api::read<api::SandboxInfo>(
          wanted.empty() ? fail("no name") : pool.call(api::inspect_sandbox(wanted))))
    return LogSource{.id = known->id, .pool = &pool};
  LogSource found = TRY(choose(TRY(live_in_pool(pool)), wanted));
  if (found.pool != nullptr) return found;
  if (wanted.empty())
    return with_hint(fail("the pool has no sandbox now"), "give the id of one that has ended");
  auto stored = find_stored(pool, wanted);
  // For a while, it also answers for one that was logged in a file of its own.
  if (!stored && stored.error().kind == ErrorKind::not_found) return LogSource{.id = wanted, .pool = &pool};
  return stored;
}

Result<> LogSource::read(FileRecords files, const TakeRecord& take) const {
  bool is_whole = false;
  const auto take_own = [&](const Json& record) {
    is_whole = is_whole || member(record, "event") == "start";
    return take(record);
  };
  if (!path.empty()) TRY(read_log(path, files, take_own));
  if (is_whole) return {};
  if (!servers_path.empty()) return read_log(servers_path, files, take);
  if (pool == nullptr) return {};
  const auto read =
      read_from_pool(*pool, is_stored ? api::get_logs().with("sandbox", id) : api::get_log(id), files, take);
  // The pool that is named may not be the one that has the rest.
  return !read && !path.empty() && read.error().kind == ErrorKind::not_found ? Result<>() : read;
}

Result<> LogSource::follow(const Home& home, const TakeRecord& take,
                           const std::function<Result<>()>& caught_up) const {
  if (is_stored) return read(FileRecords::all, take);
  const bool has_other_part = !path.empty() && (pool != nullptr || !servers_path.empty());
  if (has_other_part && start_of({id, path}).is_null()) {
    TRY(read_log(path, FileRecords::all, take));
    return LogSource{id, servers_path, "", servers_path.empty() ? pool : nullptr}.follow(home, take,
                                                                                         caught_up);
  }
  OpenSandboxes open;
  RecordReader reader(path.empty() ? "the log of " + id : path, FileRecords::all, [&](const Json& record) {
    open.add(record);
    return take(record);
  });
  if (path.empty()) {
    TRY(TRY(pool->open(api::get_log(id).with("follow", true))).receive([&](std::string_view bytes) {
      return reader.feed(bytes).and_then(caught_up);
    }));
    return reader.finish();
  }
  const Fd file = TRY(open_file(path, O_RDONLY));
  TRY(reader.feed_rest_of(file.get()));
  for (bool may_grow = true; may_grow;) {
    TRY(caught_up());
    // Asked before the read, so that an owner's last records are not missed.
    may_grow = open.may_run(home);
    if (may_grow) std::this_thread::sleep_for(follow_interval);
    TRY(reader.feed_rest_of(file.get()));
  }
  if (!open.empty())
    tell_user("warning: the log has no end, and its sandbox is not running in this state folder");
  return reader.finish();
}

}  // namespace mayfly::cli
