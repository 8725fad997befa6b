#include "gateway/e2b/watchers.h"

#include "gateway/e2b/answers.h"
#include "lib/api/answers.h"
#include "lib/base/random.h"

namespace mayfly::gateway::e2b {
namespace {

constexpr std::size_t max_changes_at_once = 10'000;

}  // namespace

Result<Json> describe_change(const Json& event) {
  auto [kind, path] = TRY(api::read<api::WatchEvent>(event));
  if (kind == "overflow")
    return fail(ErrorKind::too_large, "changes came faster than they were read, and some are lost");
  if (!path || kind == "start" || kind == "end") return as_result({});
  for (char& letter : kind) letter = static_cast<char>(std::toupper(letter));
  return as_result({{"name", *path}, {"type", "EVENT_TYPE_" + kind}});
}

// Clients need not remove theirs, so at the limit the one that was polled longest ago gives way.
std::string Watchers::add(const std::string& tenant, const std::string& sandbox, api::Request events) {
  events.stop_watching();
  const std::lock_guard lock(mutex_);
  std::vector<All::iterator> own;
  for (auto one = watchers_.begin(); one != watchers_.end(); ++one) {
    if (one->second.tenant == tenant) own.push_back(one);
  }
  if (own.size() >= max_for_a_tenant)
    watchers_.erase(std::ranges::min(own, {}, [](auto one) { return one->second.used; }));
  return watchers_.emplace(random_hex(8), Watcher{tenant, sandbox, std::move(events)}).first->first;
}

Result<Watchers::All::iterator> Watchers::find(const std::string& sandbox, const std::string& id) {
  const auto found = watchers_.find(id);
  if (found == watchers_.end() || found->second.sandbox != sandbox)
    return fail(ErrorKind::not_found, "there is no watcher '{}'", id);
  return found;
}

Result<Json> Watchers::take_changes(const std::string& sandbox, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = TRY(find(sandbox, id));
  found->second.used = Clock::now();
  Json changes = Json::array();
  while (changes.size() < max_changes_at_once) {
    const auto event = found->second.events.read_line({Clock::now()});
    if (!event && event.error().errnum == ETIMEDOUT) break;
    if (!event || event->is_null()) {
      watchers_.erase(found);
      break;
    }
    if (Json change = TRY(describe_change(*event)); !change.is_null()) changes.push_back(std::move(change));
  }
  return as_result(std::move(changes));
}

Result<> Watchers::remove(const std::string& sandbox, const std::string& id) {
  const std::lock_guard lock(mutex_);
  watchers_.erase(TRY(find(sandbox, id)));
  return {};
}

}  // namespace mayfly::gateway::e2b
