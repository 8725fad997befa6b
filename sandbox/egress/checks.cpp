// The checks on egress options that need no proxy.
#include <algorithm>

#include "lib/rules/settings.h"
#include "lib/rules/url_rule.h"
#include "sandbox/egress/egress.h"

namespace mayfly {
namespace {

Result<std::vector<rules::Rule>> parse_either(std::string_view text) {
  if (text.find("://") == std::string_view::npos) return rules::parse_allow_host(text);
  return std::vector{TRY(rules::parse_allow_url(text))};
}

// Whether URL rules hold at the very host that this plain rule names.
bool is_overruled(const rules::Rule& plain, const std::vector<rules::Rule>& all) {
  return std::ranges::any_of(all, [&](const rules::Rule& other) {
    return other.requests && (plain.port == 0 ? other.port == 0 : other.matches_port(plain.port)) &&
           plain.includes_hosts_of(other) && other.includes_hosts_of(plain);
  });
}

}  // namespace

Result<> validate(const EgressSpec& spec, bool is_copy) {
  const rules::Settings parsed = TRY(rules::Settings::parse(spec));
  return is_copy ? Result<>() : rules::check_secrets_reachable(spec.secrets, parsed.rules);
}

std::vector<std::string> warnings_about(const EgressSpec& spec) {
  std::vector<std::string> warnings;
  if (std::ranges::count(spec.allow_hosts, "@internet") > 0)
    warnings.emplace_back("warning: with @internet, the task can send all that it sees to any public host");
  if (std::ranges::count(spec.allow_hosts, "@internet:read") > 0)
    warnings.emplace_back(
        "warning: with @internet:read, the task can put what it sees in URLs at any public host");
  if (!spec.has_network()) return warnings;
  const auto settings =
      rules::Settings::parse({.allow_hosts = spec.allow_hosts, .allow_urls = spec.allow_urls});
  if (!settings) return warnings;
  std::string_view last;
  for (const rules::Rule& rule : settings->rules) {
    if (rule.requests || rule.text == last || !is_overruled(rule, settings->rules)) continue;
    last = rule.text;
    warnings.push_back(fmt::format(
        "warning: --allow-host {} allows no more than the URL rules or :read presets for the same host",
        rule.text));
  }
  return warnings;
}

bool rule_covers(std::string_view ceiling, std::string_view asked) {
  const auto limits = parse_either(ceiling);
  const auto wanted = parse_either(asked);
  return limits && wanted && std::ranges::all_of(*wanted, [&](const rules::Rule& rule) {
           return std::ranges::any_of(*limits, [&](const rules::Rule& limit) { return limit.covers(rule); });
         });
}

}  // namespace mayfly
