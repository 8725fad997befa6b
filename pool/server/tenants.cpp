#include "pool/server/tenants.h"

#include <algorithm>
#include <array>

#include "lib/api/refusal.h"

namespace mayfly::pool {

Result<> Tenant::check_settings(const std::vector<Assignment>& asked) {
  for (const Assignment& one : asked) {
    if (one.setting->for_tenants != ForTenants::allowed) return refuse_setting(one.setting->key);
  }
  return {};
}

Failure Tenant::refuse_setting(std::string_view key) {
  return api::refuse(
      ErrorKind::forbidden, key,
      fmt::format("a gateway takes no '{}': no request may name a path or a port on the server", key));
}

std::vector<Assignment> Tenant::defaults(bool names_hosts) const {
  std::vector<Assignment> assignments = ceilings.lowered_defaults();
  if (names_hosts) return assignments;
  for (const std::string& host : allow_hosts)
    assignments.push_back({&setting_for("allow_hosts"), host, "allow_hosts"});
  return assignments;
}

void Tenants::replace(const std::vector<Tenant>& tenants) {
  const std::lock_guard lock(mutex_);
  tenants_.clear();
  for (const Tenant& tenant : tenants) tenants_[tenant.name] = std::make_shared<Tenant>(tenant);
}

Result<std::shared_ptr<const Tenant>> Tenants::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = tenants_.find(name);
  if (found == tenants_.end()) return fail(ErrorKind::forbidden, "there is no tenant '{}'", name);
  return found->second;
}

Result<std::shared_ptr<void>> Tenants::take_room(const Tenant& tenant, std::uint64_t memory) {
  if (memory > tenant.max_memory) {
    return api::refuse(ErrorKind::past_ceiling, "memory",
                       fmt::format("{} has only {} in all", tenant.name, format_size(tenant.max_memory)));
  }
  const std::lock_guard lock(mutex_);
  Use& use = uses_[tenant.name];
  const auto full = [&](const std::string& why) {
    return with_hint(fail(ErrorKind::full, "{} is at its quota: {}", tenant.name, why), "remove a sandbox");
  };
  if (use.sandboxes >= tenant.max_sandboxes)
    return full(fmt::format("it has {} sandboxes (max_sandboxes)", use.sandboxes));
  if (use.memory > tenant.max_memory - memory) {
    return full(fmt::format("its sandboxes have {} of {} (max_memory)", format_size(use.memory),
                            format_size(tenant.max_memory)));
  }
  ++use.sandboxes;
  use.memory += memory;
  return std::shared_ptr<void>(this, [this, &use, memory](void*) {
    const std::lock_guard leaving(mutex_);
    --use.sandboxes;
    use.memory -= memory;
  });
}

}  // namespace mayfly::pool
