// Those who use the pool through a gateway, and how much of it each may take.
#pragma once

#include <optional>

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
  std::uint64_t max_sandboxes = 0;
  std::size_t max_checkpoints = 16;  // paused sandboxes among them
  std::uint64_t max_sent = default_max_sent;
  std::uint64_t max_memory = UINT64_MAX;  // the sum of their sizes
  // Without these, it gets an equal part of the disks' free space.
  std::optional<std::uint64_t> max_disk;
  std::optional<std::uint64_t> max_stored;
};

}  // namespace mayfly::pool
