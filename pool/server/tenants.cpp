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

}  // namespace mayfly::pool
