#include "lib/rules/rule_change.h"

#include <algorithm>

#include "lib/base/error_kind.h"
#include "lib/rules/settings.h"
#include "lib/rules/url_rule.h"

namespace mayfly::rules {
namespace {

using Rules = std::vector<Rule>;
using Texts = std::vector<std::string>;

// Every text here has been checked already.
Rules rules_of(const std::string& text) {
  if (text.find("://") == std::string::npos) return parse_deny_host(text).value_or(Rules());
  const auto rule = parse_allow_url(text);
  return rule ? Rules{*rule} : Rules();
}

bool lies_within(const Rules& inner, const Rules& outer) {
  return std::ranges::all_of(inner, [&](const Rule& rule) {
    return std::ranges::any_of(outer, [&](const Rule& wide) {
      const bool has_hosts = wide.text == "*" || wide.includes_hosts_of(rule);
      return has_hosts && (wide.port == 0 || wide.port == rule.port);
    });
  });
}

// Any allowed name may resolve to a denied address.
bool touches(const Rules& denials, const Rules& allowed) {
  return std::ranges::any_of(denials, [&](const Rule& denial) {
    return std::ranges::any_of(allowed, [&](const Rule& rule) {
      return (denial.range && !rule.range) || denial.includes_hosts_of(rule) ||
             rule.includes_hosts_of(denial);
    });
  });
}

void remove_within(Texts& texts, const Rules& outer) {
  std::erase_if(texts, [&](const std::string& text) { return lies_within(rules_of(text), outer); });
}

void shut(EgressSpec& spec, const std::string& host) {
  const Rules denials = rules_of(host);
  for (Texts* texts : {&spec.allow_hosts, &spec.allow_urls, &spec.deny_hosts}) remove_within(*texts, denials);
  const auto is_touched = [&](const std::string& text) { return touches(denials, rules_of(text)); };
  if (std::ranges::any_of(spec.allow_hosts, is_touched) || std::ranges::any_of(spec.allow_urls, is_touched))
    spec.deny_hosts.push_back(host);
}

Result<> open(EgressSpec& spec, Texts& allowed, const std::string& text, const char* field) {
  const Rules rules = rules_of(text);
  remove_within(spec.deny_hosts, rules);
  for (const auto& denial : spec.deny_hosts) {
    if (lies_within(rules, rules_of(denial))) {
      return with_hint(
          with_field(fail(ErrorKind::conflict, "{} lies within {}, which is denied", text, denial), field),
          "allow all of that, and then deny what should stay shut");
    }
  }
  if (std::ranges::count(allowed, text) == 0) allowed.push_back(text);
  return {};
}

}  // namespace

Result<EgressSpec> RuleChange::applied_to(EgressSpec spec) const {
  TRY(Settings::parse({.allow_hosts = allow_hosts, .allow_urls = allow_urls, .deny_hosts = deny_hosts}));
  for (const auto& host : deny_hosts) shut(spec, host);
  for (const auto& host : allow_hosts) TRY(open(spec, spec.allow_hosts, host, "allow_hosts"));
  for (const auto& url : allow_urls) TRY(open(spec, spec.allow_urls, url, "allow_urls"));
  // A change that opens a wide rule and shuts a part of it means both.
  for (const auto& host : deny_hosts) {
    const auto holds_it = [&](const std::string& text) {
      return lies_within(rules_of(host), rules_of(text));
    };
    if (std::ranges::any_of(allow_hosts, holds_it) || std::ranges::any_of(allow_urls, holds_it))
      shut(spec, host);
  }
  TRY(Settings::parse(
      {.allow_hosts = spec.allow_hosts, .allow_urls = spec.allow_urls, .deny_hosts = spec.deny_hosts}));
  return spec;
}

}  // namespace mayfly::rules
