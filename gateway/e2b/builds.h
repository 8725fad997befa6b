// Builds of templates. Each runs on a thread of its own, since the SDK only polls. The pool builds the image;
// then a sandbox of it is started and made ready, and is saved as a checkpoint with the template's name.
#pragma once

#include <list>
#include <mutex>

#include "gateway/e2b/recipe.h"
#include "gateway/tenant_client.h"

namespace mayfly::gateway::e2b {

struct BuildOrder {
  std::string id;
  std::string name;
  Json limits;  // as the pool takes them
  Recipe recipe;
};

// Any thread may call these. It must last as long as the process.
class Builds {
 public:
  static constexpr std::size_t max_running = 4;  // for each tenant, as is the next
  static constexpr std::size_t max_remembered = 32;

  // `everywhere` spans the cluster, if there is one, and `here` is this replica's pool.
  Result<> start(BuildOrder order, const TenantClient& here, const TenantClient& everywhere);

  // As E2B's API gives it, with the log from this line on.
  Result<Json> describe(const std::string& tenant, const std::string& id, std::size_t first_line);

 private:
  struct Build {
    std::string tenant;
    std::string id;
    std::string name;
    std::vector<std::pair<std::int64_t, std::string>> lines;  // each with its time
    std::size_t log_bytes = 0;
    std::optional<Result<>> outcome;
  };

  void add_line(Build& build, std::string_view line);

  std::mutex mutex_;
  std::list<Build> builds_;  // oldest first
};

}  // namespace mayfly::gateway::e2b
