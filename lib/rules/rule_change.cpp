#include "lib/rules/rule_change.h"

#include <algorithm>

#include "lib/base/error_kind.h"
#include "lib/rules/settings.h"
#include "lib/rules/url_rule.h"

namespace mayfly::rules {
namespace {

using Rules = std::vector<Rule>;
using Texts = std::vector<std::string>;

bool is_url(const std::string& text) { return text.find("://") != std::string::npos; }

// Empty for a text that is no rule.
Rules rules_of(const std::string& text) {
  if (!is_url(text)) return parse_deny_host(text).value_or(Rules());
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

bool is_within(const std::string& inner, const std::string& outer) {
  return lies_within(rules_of(inner), rules_of(outer));
}

// Whether the denial stands in the way of a rule that does not lie within it.
bool is_in_use(const std::string& denial, const EgressSpec& spec) {
  const Rules denials = rules_of(denial);
  const auto is_touched = [&](const std::string& text) {
    const Rules allowed = rules_of(text);
    return touches(denials, allowed) && !lies_within(allowed, denials);
  };
  return std::ranges::any_of(spec.allow_hosts, is_touched) ||
         std::ranges::any_of(spec.allow_urls, is_touched);
}

void add_new(Texts& texts, const Texts& more) {
  for (const auto& text : more) {
    if (std::ranges::count(texts, text) == 0) texts.push_back(text);
  }
}

void remove_rules_within(EgressSpec& spec, const std::string& denial) {
  for (Texts* texts : {&spec.allow_hosts, &spec.allow_urls}) remove_within(*texts, rules_of(denial));
}

void shut(EgressSpec& spec, const std::string& host) {
  remove_rules_within(spec, host);
  add_new(spec.deny_hosts, {host});
}

}  // namespace

Result<> lift_denials_around(EgressSpec& spec, const Texts& new_rules) {
  Texts around;
  for (const auto& rule : new_rules) {
    const Rules hosts = rules_of(rule);
    for (const auto& denial : spec.deny_hosts) {
      if (hosts.empty() || !lies_within(hosts, rules_of(denial)) || std::ranges::count(around, denial) > 0)
        continue;
      if (!is_within(denial, rule) && is_in_use(denial, spec)) {
        return with_hint(
            with_field(fail(ErrorKind::conflict, "{} lies within {}, which is denied", rule, denial),
                       is_url(rule) ? "allow_urls" : "allow_hosts"),
            "allow all of that with `mayfly update`, and then deny what should stay shut");
      }
      around.push_back(denial);
    }
  }
  for (const auto& denial : around) {
    remove_rules_within(spec, denial);
    std::erase(spec.deny_hosts, denial);
  }
  return {};
}

Result<EgressSpec> RuleChange::applied_to(EgressSpec spec) const {
  TRY(Settings::parse({.allow_hosts = allow_hosts, .allow_urls = allow_urls, .deny_hosts = deny_hosts}));
  Texts opened = allow_hosts;
  opened.insert(opened.end(), allow_urls.begin(), allow_urls.end());
  if (!opened.empty() && std::ranges::count(deny_hosts, "*") > 0) spec.deny_hosts.clear();
  for (const auto& host : deny_hosts) shut(spec, host);
  for (const auto& rule : opened) remove_within(spec.deny_hosts, rules_of(rule));
  TRY(lift_denials_around(spec, opened));
  add_new(spec.allow_hosts, allow_hosts);
  add_new(spec.allow_urls, allow_urls);
  // The change's own denials hold, except one whose only purpose is to clear the way for narrower rules.
  for (const auto& host : deny_hosts) {
    const auto is_narrower = [&](const std::string& text) {
      return is_within(text, host) && !is_within(host, text);
    };
    if (std::ranges::none_of(opened, is_narrower) || is_in_use(host, spec)) shut(spec, host);
  }
  TRY(Settings::parse(
      {.allow_hosts = spec.allow_hosts, .allow_urls = spec.allow_urls, .deny_hosts = spec.deny_hosts}));
  for (const auto& [name, value] : secret_values) {
    const auto secret = std::ranges::find(spec.secrets, name, &SecretSpec::name);
    if (secret == spec.secrets.end())
      return with_field(fail(ErrorKind::invalid, "the sandbox has no --secret {:.100}", name),
                        "secret_values");
    secret->value = value;
    TRY(Settings::parse({.secrets = {*secret}}));
  }
  return spec;
}

std::vector<std::string> lifted_denials(const EgressSpec& before, const EgressSpec& after) {
  Rules standing;
  for (const auto& host : after.deny_hosts) std::ranges::move(rules_of(host), std::back_inserter(standing));
  Texts lifted = before.deny_hosts;
  remove_within(lifted, standing);
  return lifted;
}

}  // namespace mayfly::rules
