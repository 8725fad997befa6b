#include "cli/log/suggestion.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/log/lines.h"
#include "cli/log/reader.h"
#include "lib/policy/files.h"
#include "lib/rules/presets.h"
#include "lib/rules/url_rule.h"

namespace mayfly::cli {
namespace {

bool is_closed(const rules::Range& range) { return rules::reserved_block(range.first).has_value(); }

}  // namespace

bool Suggestion::add_rule(const std::string& key, const std::string& value) {
  if (!known_.emplace(key, value).second) return false;
  rules_.emplace_back(key, value);
  return true;
}

// The flag holds names that the task chose, and the proxy that wrote it faces the task. So it is parsed
// again, and counts only if it is for one name or address.
void Suggestion::add_flag(std::string_view flag) {
  const std::string_view name = flag.substr(0, flag.find(' '));
  std::string value(flag.substr(std::min(name.size() + 1, flag.size())));
  std::erase(value, '\'');
  const auto rule = name == "--allow-url" ? rules::parse_allow_url(value) : rules::Rule::parse(value);
  const bool is_narrow = rule && !rule->subdomains && (!rule->range || rule->range->bits == 128);
  const std::string key = name == "--allow-url"       ? "allow_urls"
                          : name == "--allow-host"    ? "allow_hosts"
                          : name == "--allow-private" ? "allow_private"
                                                      : "";
  if (!is_narrow || key.empty()) {
    ++without_flag_;
    return;
  }
  // One host of a registry is seldom enough, and the next would take another run to find.
  if (const std::string preset = key == "allow_hosts" ? rules::preset_of(value) : ""; !preset.empty())
    value = preset + ":read";
  if (!add_rule(key, value)) return;
  ++added_;
  if (rule->range && is_closed(*rule->range))
    warnings_.push_back(fmt::format("warning: {} is not on the public internet", value));
}

void Suggestion::add(const Json& record) {
  const std::string event = field_text(record, "event");
  if (event == "start" || event == "policy") {
    for (const char* key :
         {"allow_hosts", "allow_urls", "allow_private", "allow_credentials", "deny_hosts"}) {
      for (const Json& value : member(record, key)) {
        // A policy cannot say that the network is shut from some moment on.
        if (value.is_string() && (value != "*" || event == "start")) add_rule(key, value.get<std::string>());
      }
    }
    for (const Json& value : member(record, "lifted")) {
      const std::pair<std::string, std::string> rule("deny_hosts",
                                                     value.is_string() ? value.get<std::string>() : "");
      known_.erase(rule);
      std::erase(rules_, rule);
    }
  } else if (is_traffic(event) && event != "secret_use" && field_text(record, "decision") == "deny") {
    add_flag(field_text(record, "allow_with"));
  }
}

std::string Suggestion::policy() const {
  Json policy{{"version", policy_format_version}};
  for (const auto& [key, value] : rules_) policy[key].push_back(value);
  return dump_json(policy, 2);
}

Words Suggestion::notes() const {
  Words notes = warnings_;
  if (without_flag_ > 0)
    notes.push_back(fmt::format("no rule would allow {} of the denials; `mayfly log` gives their reasons",
                                without_flag_));
  if (added_ > 0) {
    notes.emplace_back("the task chose these destinations, so read them before you pass this to --policy");
  } else if (without_flag_ == 0) {
    notes.emplace_back("nothing was denied");
  }
  return notes;
}

}  // namespace mayfly::cli
