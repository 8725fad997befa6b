#include "lib/rules/presets.h"

#include <algorithm>

#include "lib/base/text.h"

namespace mayfly::rules {
namespace {

std::vector<std::string_view> words_of(std::string_view list) {
  return list.empty() ? std::vector<std::string_view>() : split(list, ' ');
}

Result<Rule> host_rule(std::string_view host) {
  return host == "*" ? Rule{.subdomains = true} : Rule::parse(host);
}

Result<Rule> https_rule(std::string_view place, std::vector<std::string> methods) {
  const std::size_t slash = place.find('/');
  Rule rule = TRY(host_rule(place.substr(0, slash)));
  rule.requests = {true, 443, std::move(methods), std::string(place.substr(slash)), place.ends_with('/')};
  return rule;
}

Result<std::vector<Rule>> rules_of(const Preset& preset, bool only_reading) {
  const std::vector<std::string> fetches{"GET", "HEAD"};
  std::vector<Rule> rules;
  for (const auto host : words_of(preset.hosts)) {
    Rule rule = TRY(host_rule(host));
    if (only_reading) {
      rule.requests = {false, 80, fetches, "/", true};
      rules.push_back(rule);
      rule.requests = {true, 443, fetches, "/", true};
    }
    rules.push_back(std::move(rule));
  }
  for (const auto place : words_of(only_reading ? preset.posts : ""))
    rules.push_back(TRY(https_rule(place, {"POST"})));
  for (const auto place : words_of(preset.shared)) rules.push_back(TRY(https_rule(place, fetches)));
  return rules;
}

}  // namespace

Result<std::vector<Rule>> expand_preset(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(':'));
  const auto* preset = std::ranges::find(presets, name, &Preset::name);
  if (preset == std::end(presets)) {
    std::vector<std::string> known;
    for (const Preset& each : presets) known.emplace_back(each.name);
    return fail("no such preset; there are {}", join(known, ", "));
  }
  const std::string_view form = text.substr(name.size());
  if (!form.empty() && form != ":read") return fail("a preset's forms are {0} and {0}:read", name);
  auto rules = TRY(rules_of(*preset, !form.empty()));
  for (Rule& rule : rules) rule.text = text;
  return rules;
}

std::string preset_of(std::string_view host) {
  for (const Preset& preset : presets) {
    const auto matches = [&](std::string_view text) {
      const auto rule = Rule::parse(text);
      return rule && rule->matches_host(host);
    };
    if (std::ranges::any_of(words_of(preset.hosts), matches)) return std::string(preset.name);
  }
  return "";
}

}  // namespace mayfly::rules
