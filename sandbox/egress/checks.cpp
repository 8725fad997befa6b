// The checks on egress options that need no proxy.
#include <algorithm>

#include "base/text.h"
#include "rules/settings.h"
#include "sandbox/egress/egress.h"

namespace mayfly {

Result<SecretSpec> parse_secret(std::string_view text) {
  const auto at = text.find('@');
  SecretSpec spec{.name = std::string(text.substr(0, at))};
  if (at != std::string_view::npos) {
    for (const auto host : split(text.substr(at + 1), ',')) spec.hosts.emplace_back(trim(host));
  }
  TRY(rules::parse_secret_scope(spec));
  return spec;
}

Result<> validate(const EgressSpec& spec) {
  TRY(rules::Settings::parse(spec));
  return {};
}

bool rule_covers(std::string_view ceiling, std::string_view asked) {
  const auto limits = rules::parse_allow_host(ceiling);
  const auto wanted = rules::parse_allow_host(asked);
  return limits && wanted && std::ranges::all_of(*wanted, [&](const rules::Rule& rule) {
           return std::ranges::any_of(*limits, [&](const rules::Rule& limit) { return limit.covers(rule); });
         });
}

}  // namespace mayfly
