#include "cli/log/source.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/log/lines.h"
#include "cli/streams.h"
#include "lib/api/answers.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "sandbox/machine/leftovers.h"
#include "sandbox/records.h"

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

}  // namespace

std::vector<LogSource> LogSource::all_here(const Home& home) {
  std::vector<LogSource> sources;
  for (const auto& path : stored_logs(home)) sources.push_back({id_of_log(path), path});
  // If mounts were sent to the user's emulated pool, the pool's log and the client's are both here. The
  // client's takes in the other when the sandbox ends.
  for (const StoredLog& pools : logs_of(home, own_tenant)) {
    const std::string id = id_of_log(pools.path);
    const auto clients = std::ranges::find_if(
        sources, [&](const LogSource& one) { return one.id == id && one.path != pools.path; });
    if (clients == sources.end()) continue;
    const std::string lesser = last_event(clients->path, id) == "end" ? pools.path : clients->path;
    std::erase_if(sources, [&](const LogSource& one) { return one.path == lesser; });
  }
  return sources;
}

Result<std::vector<LogSource>> LogSource::all_in_pool(const PoolClient& pool) {
  const auto all = TRY(api::read<api::SandboxList>(pool.call(api::list_sandboxes())));
  std::vector<LogSource> sources;
  sources.reserve(all.sandboxes.size());
  for (const auto& sandbox : all.sandboxes) sources.push_back({sandbox.id, sandbox.log, &pool});
  return sources;
}

Result<LogSource> LogSource::find_here(const Home& home, const std::string& wanted) {
  if (wanted.find('/') != std::string::npos || exists(wanted)) return LogSource{.path = wanted};
  LogSource found = TRY(choose(all_here(home), wanted));
  if (!found.path.empty()) return found;
  if (wanted.empty()) return fail(ErrorKind::not_found, "no run has been logged yet");
  return with_hint(fail(ErrorKind::not_found, "'{}' is neither a file nor a sandbox's id", wanted),
                   "try `mayfly log --list`");
}

// A pool lists only its live sandboxes, but also answers for the whole id of one that has ended.
Result<LogSource> LogSource::find_in_pool(const PoolClient& pool, const std::string& wanted) {
  LogSource found = TRY(choose(TRY(all_in_pool(pool)), wanted));
  if (found.pool != nullptr) return found;
  if (wanted.empty())
    return with_hint(fail("the pool has no sandbox now"), "give the id of one that has ended");
  return LogSource{.id = wanted, .pool = &pool};
}

Result<> LogSource::read(bool skip_files, const TakeRecord& take) const {
  if (pool == nullptr) return read_log(path, skip_files, take);
  RecordReader reader("the log of " + id, skip_files, take);
  TRY(TRY(pool->open(api::get_log(id))).receive(std::bind_front(&RecordReader::feed, &reader)));
  return reader.finish();
}

Result<> LogSource::follow(const Home& home, const TakeRecord& take,
                           const std::function<Result<>()>& caught_up) const {
  OpenSandboxes open;
  RecordReader reader(pool == nullptr ? path : "the log of " + id, false, [&](const Json& record) {
    open.add(record);
    return take(record);
  });
  if (pool != nullptr) {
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
