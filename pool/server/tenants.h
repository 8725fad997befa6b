// Those who use the pool through a gateway, and how much of it each may take.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "lib/policy/settings.h"
#include "pool/ceilings.h"

namespace mayfly::pool {

struct Tenant {
  // Refuses a setting that is not known to be safe for tenants, before anything looks at its value.
  static Result<> check_settings(const std::vector<Assignment>& asked);
  static Failure refuse_setting(std::string_view key);

  // Settings to put before a request's own.
  std::vector<Assignment> defaults(bool names_hosts) const;

  std::string name;
  Ceilings ceilings;                     // with no folders; the pool's own hold as well
  std::vector<std::string> allow_hosts;  // for a sandbox whose request has no network rules
  std::size_t max_sandboxes = 0;
  std::size_t max_checkpoints = 16;  // paused sandboxes among them
  std::uint64_t max_sent = default_max_sent;
  std::uint64_t max_memory = UINT64_MAX;  // the sum of their sizes
};

// Any thread may call these.
class Tenants {
 public:
  // Sandboxes that exist go on, and still count against a tenant of their name.
  void replace(const std::vector<Tenant>& tenants);

  // Fails as `forbidden`.
  Result<std::shared_ptr<const Tenant>> find(const std::string& name) const;

  // Room for one sandbox, until its last copy is destroyed. Fails as `full` at once: a tenant that waited for
  // its own quota would hold up the others in the pool's queue.
  Result<std::shared_ptr<void>> take_room(const Tenant& tenant, std::uint64_t memory);

 private:
  struct Use {
    std::size_t sandboxes = 0;
    std::uint64_t memory = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Tenant>> tenants_;
  std::map<std::string, Use> uses_;
};

}  // namespace mayfly::pool
