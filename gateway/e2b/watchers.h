// Watches of folders that a client polls, as the blocking Python SDK does. They outlive its requests, but not
// this process.
#pragma once

#include <map>
#include <mutex>

#include "gateway/tenant_client.h"

namespace mayfly::gateway::e2b {

// The pool's event as E2B's, or null if it is no change. Lost events are an error.
Result<Json> describe_change(const Json& event);

// Any thread may call these.
class Watchers {
 public:
  static constexpr std::size_t max_for_a_tenant = 256;

  // Returns its id.
  std::string add(const std::string& tenant, const std::string& sandbox, api::Request events);

  // The changes since the last call. Until then they wait in the connection to the pool.
  Result<Json> take_changes(const std::string& sandbox, const std::string& id);

  Result<> remove(const std::string& sandbox, const std::string& id);

 private:
  struct Watcher {
    std::string tenant;
    std::string sandbox;
    api::Request events;
    Clock::time_point used = Clock::now();
  };
  using All = std::map<std::string, Watcher>;

  Result<All::iterator> find(const std::string& sandbox, const std::string& id);

  std::mutex mutex_;
  All watchers_;
};

}  // namespace mayfly::gateway::e2b
