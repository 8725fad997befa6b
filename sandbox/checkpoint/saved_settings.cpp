#include "sandbox/checkpoint/saved_settings.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "lib/base/error_kind.h"
#include "lib/rules/rule_change.h"
#include "lib/rules/settings.h"

namespace mayfly::checkpoint {
namespace {

bool has(const std::vector<Assignment>& assignments, std::string_view key) {
  return std::ranges::any_of(assignments, [&](const Assignment& one) { return one.setting->key == key; });
}

std::string secret_name(std::string_view entry) { return std::string(entry.substr(0, entry.find('@'))); }

Failure unchangeable(const Assignment& given, std::string_view what) {
  return with_field(
      fail(ErrorKind::invalid, "{}: a copy has the {} of the sandbox that was saved", given.origin, what),
      given.setting->key);
}

Result<> check_unchanged(const Record& record, const Assignment& given) {
  const Setting& setting = *given.setting;
  if (setting.in_copy != InCopy::fixed && setting.in_copy != InCopy::same_vcpus) return {};
  const Spec asked = TRY(apply_assignments({&given, 1}));
  if (setting.in_copy == InCopy::same_vcpus) {
    const bool is_same = std::ceil(asked.limits.cpus) == std::ceil(TRY(spec_of(record)).limits.cpus);
    return is_same ? Result<>() : unchangeable(given, "number of vCPUs");
  }
  const auto saved = values_in(record.policy, setting.key);
  for (const auto& value : setting.field.save(asked)) {
    if (std::ranges::count(saved, value) == 0) return unchangeable(given, fmt::format("`{}`", setting.key));
  }
  return {};
}

// Whether a setting that was given takes the place of this saved one, where it would otherwise clash with it.
bool is_replaced(const Setting& setting, const std::string& value, const std::vector<Assignment>& given) {
  const std::string_view key = setting.key;
  if (key == "discard") return has(given, "changes_to") || has(given, "sync_every");
  if (key == "live" && has(given, "sync_every")) return true;
  if (key == "sync_every" && has(given, "live")) return true;
  if (key == "changes_to" || key == "sync_every") return has(given, "discard");
  if (setting.in_copy == InCopy::own || !setting.is_list()) return has(given, key);
  return std::ranges::any_of(given, [&](const Assignment& one) {
    if (one.setting->key != key) return false;
    return key == "secrets" ? secret_name(one.value) == secret_name(value) : one.value == value;
  });
}

// The saved settings, without a denial that would leave one of the copy's own rules with no effect.
Result<Policy> make_way_for(const std::vector<Assignment>& given, Policy saved) {
  EgressSpec egress{.allow_hosts = values_in(saved, "allow_hosts"),
                    .allow_urls = values_in(saved, "allow_urls"),
                    .deny_hosts = values_in(saved, "deny_hosts")};
  const std::map<std::string_view, std::vector<std::string>*> lists{{"allow_hosts", &egress.allow_hosts},
                                                                    {"allow_urls", &egress.allow_urls},
                                                                    {"deny_hosts", &egress.deny_hosts}};
  std::vector<std::string> opened;
  for (const Assignment& one : given) {
    // A denial that is given again holds as it did at the start.
    if (one.setting == &setting_for("deny_hosts")) {
      std::erase(egress.deny_hosts, one.value);
    } else if (lists.contains(one.setting->key)) {
      lists.at(one.setting->key)->push_back(one.value);
      opened.push_back(one.value);
    }
  }
  TRY(rules::lift_denials_around(egress, opened));
  std::erase_if(saved, [&](const auto& entry) {
    return lists.contains(entry.first) && std::ranges::count(*lists.at(entry.first), entry.second) == 0;
  });
  return saved;
}

Result<> check_new_secrets(const Record& record, const std::vector<Assignment>& all) {
  EgressSpec egress;
  const auto saved = values_in(record.policy, "secrets");
  for (const auto& [setting, value, origin] : all) {
    if (setting == &setting_for("allow_hosts")) egress.allow_hosts.push_back(value);
    if (setting == &setting_for("allow_urls")) egress.allow_urls.push_back(value);
    if (setting == &setting_for("secrets") && std::ranges::count(saved, value) == 0)
      egress.secrets.push_back(TRY(blame("secrets", parse_secret(value))));
  }
  if (egress.secrets.empty()) return {};
  const rules::Settings parsed =
      TRY(rules::Settings::parse({.allow_hosts = egress.allow_hosts, .allow_urls = egress.allow_urls}));
  return rules::check_secrets_reachable(egress.secrets, parsed.rules);
}

bool is_left_behind_by_setup(const Policy::value_type& entry) {
  const Setting* setting = find_setting(entry.first);
  return setting != nullptr && setting->in_copy == InCopy::inherited && entry.first != "labels";
}

}  // namespace

bool starts_from_setup(const Spec& spec) {
  const auto label = spec.labels.find(setup_label);
  return !spec.from.empty() && label != spec.labels.end() && label->second == spec.from;
}

Policy policy_of(const Spec& spec, Kind kind) {
  Policy policy;
  for (const Setting& setting : settings()) {
    if (setting.in_copy == InCopy::unused || (setting.in_copy == InCopy::own && kind != Kind::paused))
      continue;
    for (auto& value : setting.field.save(spec)) policy.emplace_back(setting.key, std::move(value));
  }
  return policy;
}

Result<std::vector<Assignment>> inherit(const Record& record, std::vector<Assignment> given,
                                        const Keys& keys) {
  for (const Assignment& one : given) TRY(check_unchanged(record, one));
  std::erase_if(given, [](const Assignment& one) {
    return one.setting->in_copy == InCopy::fixed || one.setting->in_copy == InCopy::unused;
  });
  std::vector<Assignment> all;
  for (const auto& [key, value] : TRY(make_way_for(given, record.policy))) {
    const Setting* setting = find_setting(key);
    // To leave it out could lift a limit.
    if (setting == nullptr)
      return fail(ErrorKind::invalid, "the saved setting `{}` is unknown to this Mayfly", key);
    if (is_replaced(*setting, value, given)) continue;
    const bool lacks_password = key == "upstream_proxy" && value.empty();
    if (lacks_password && keys.upstream_proxy.empty()) {
      return with_hint(
          with_field(fail(ErrorKind::invalid,
                          "the saved sandbox's upstream proxy has a password, which was not saved"),
                     key),
          "give --upstream-proxy again");
    }
    all.push_back({setting, lacks_password ? keys.upstream_proxy : value, "the saved " + key});
  }
  std::ranges::move(given, std::back_inserter(all));
  TRY(check_new_secrets(record, all));
  return all;
}

Result<std::vector<Assignment>> inherit_from(const Store& store, std::vector<Assignment> given) {
  const Setting* from = &setting_for("from");
  const auto named =
      std::find_if(given.rbegin(), given.rend(), [&](const Assignment& one) { return one.setting == from; });
  if (named == given.rend() || named->value.empty()) return given;
  auto record = store.read(Kind::checkpoint, named->value);
  if (!record) return with_field(Failure(record.error()), "from");
  const auto marks_setup = [&](const Assignment& one) {
    return one.setting == &setting_for("labels") &&
           one.value == fmt::format("{}={}", setup_label, record->id);
  };
  if (std::ranges::any_of(given, marks_setup)) std::erase_if(record->policy, is_left_behind_by_setup);
  auto all = TRY(inherit(*record, std::move(given)));
  // By its id, since the name may be another's by the time that it is opened.
  all.push_back({from, record->id, "from"});
  return all;
}

std::vector<std::string> secrets_of(const Record& record) {
  std::vector<std::string> names = values_in(record.policy, "secrets_plain");
  for (const auto& entry : values_in(record.policy, "secrets")) names.push_back(secret_name(entry));
  return names;
}

Result<Spec> spec_of(const Record& record) {
  return apply_assignments(TRY(inherit(record, {}, {.upstream_proxy = "http://withheld"})));
}

}  // namespace mayfly::checkpoint
