#include "sandbox/checkpoint/inheritance.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/blame.h"
#include "base/files.h"
#include "base/text.h"

namespace mayfly::checkpoint {
namespace {

// The guest has built on these. A caller may repeat them, so that one policy file serves a parent and its
// copies.
constexpr auto fixed_keys = std::to_array<std::string_view>(
    {"image", "mounts", "exclude", "include", "user", "memory", "disk", "synthetic_range"});

// These say how a VM boots, which a copy does not do.
constexpr auto ignored_keys = std::to_array<std::string_view>({"from", "cold", "prewarm"});

bool is_among(std::span<const std::string_view> keys, std::string_view key) {
  return std::ranges::count(keys, key) > 0;
}

bool has(const std::vector<Assignment>& assignments, std::string_view key) {
  return std::ranges::any_of(assignments, [&](const Assignment& one) { return one.setting->key == key; });
}

std::string milliseconds(Duration duration) { return fmt::format("{}ms", duration.count()); }

std::string secret_name(std::string_view entry) { return std::string(entry.substr(0, entry.find('@'))); }

Failure unchangeable(const Assignment& given, std::string_view what) {
  return with_field(
      fail(ErrorKind::invalid, "{}: a copy has the {} of the sandbox that was saved", given.origin, what),
      given.setting->key);
}

Result<> check_unchanged(const Record& record, const Assignment& given) {
  const std::string_view key = given.setting->key;
  if (key != "cpus" && !is_among(fixed_keys, key)) return {};
  const Spec asked = TRY(apply_assignments({&given, 1}));
  if (key == "cpus") {
    const bool is_same = std::ceil(asked.limits.cpus) == std::ceil(TRY(spec_of(record)).limits.cpus);
    return is_same ? Result<>() : unchangeable(given, "number of vCPUs");
  }
  const auto saved = values_in(record.policy, key);
  for (const auto& value : values_in(policy_of(asked, Kind::checkpoint), key)) {
    if (std::ranges::count(saved, value) == 0) return unchangeable(given, fmt::format("`{}`", key));
  }
  return {};
}

// Whether a setting that was given takes the place of this saved one, where it would otherwise clash with it.
bool is_replaced(std::string_view key, const std::string& value, const std::vector<Assignment>& given) {
  if (key == "discard") return has(given, "changes_to") || has(given, "sync_every");
  if (key == "changes_to" || key == "sync_every") return has(given, "discard");
  if (key == "ports") return has(given, key);
  return std::ranges::any_of(given, [&](const Assignment& one) {
    if (one.setting->key != key) return false;
    return key == "secrets" ? secret_name(one.value) == secret_name(value)
                            : one.value == value || one.setting->arity != Setting::Arity::many;
  });
}

}  // namespace

Policy policy_of(const Spec& spec, Kind kind) {
  Policy policy;
  const auto add = [&](const char* key, const std::string& value) {
    if (!value.empty()) policy.emplace_back(key, value);
  };
  const auto add_all = [&](const char* key, const std::vector<std::string>& values) {
    for (const auto& value : values) add(key, value);
  };
  const auto add_size = [&](const char* key, std::optional<std::uint64_t> size) {
    if (size) add(key, std::to_string(*size));
  };
  add("image", spec.image);
  if (spec.entrypoint) policy.emplace_back("entrypoint", *spec.entrypoint);
  add("workdir", spec.workdir);
  add("user", spec.user);
  add_all("env", spec.env);
  for (const auto& [key, value] : spec.labels) add("labels", fmt::format("{}={}", key, value));

  const WorkspaceSpec& workspace = spec.workspace;
  for (const MountSpec& mount : workspace.mounts) {
    add("mounts", fmt::format("{}:{}:{}", real_path(mount.host).value_or(mount.host), mount.guest,
                              mount.writable ? "rw" : "ro"));
  }
  add_all("exclude", workspace.exclude);
  add_all("include", workspace.include);
  std::vector<std::string> guarded = workspace.protect;
  std::ranges::sort(guarded);
  add_all("protect", {guarded.begin(), std::unique(guarded.begin(), guarded.end())});
  if (workspace.discard) add("discard", "true");

  const EgressSpec& egress = spec.egress;
  add_all("allow_hosts", egress.allow_hosts);
  add_all("allow_urls", egress.allow_urls);
  add_all("deny_hosts", egress.deny_hosts);
  add_all("allow_private", egress.allow_private);
  add_all("ca_files", egress.ca_files);
  add("synthetic_range", egress.synthetic_range);
  // An empty value stands for a URL that held a password.
  const std::string& proxy = egress.upstream_proxy;
  if (!proxy.empty())
    policy.emplace_back("upstream_proxy", proxy.find('@') == std::string::npos ? proxy : "");
  for (const SecretSpec& secret : egress.secrets) add("secrets", secret.name + "@" + join(secret.hosts, ","));
  for (const auto& entry : spec.plain_secrets) add("secrets_plain", variable_name(entry));

  const Limits& limits = spec.limits;
  add("cpus", fmt::format("{}", limits.cpus));
  add("timeout", milliseconds(limits.timeout));
  add_size("memory", limits.memory);
  add_size("disk", limits.disk);
  add_size("pids", limits.pids);
  add_size("max_output", limits.output);
  add_size("disk_rate", limits.disk_rate);
  add_size("net_rate", limits.net_rate);

  if (kind != Kind::paused) return policy;
  add("name", spec.name);
  add("log", spec.log);
  add("changes_to", workspace.changes_to);
  if (spec.sync_every) add("sync_every", milliseconds(*spec.sync_every));
  for (const PortSpec& port : spec.ports)
    add("ports", fmt::format("{}:{}", port.host_side(), port.guest_port));
  return policy;
}

Result<std::vector<Assignment>> inherit(const Record& record, std::vector<Assignment> given,
                                        const Keys& keys) {
  for (const Assignment& one : given) TRY(check_unchanged(record, one));
  std::erase_if(given, [](const Assignment& one) {
    return is_among(fixed_keys, one.setting->key) || is_among(ignored_keys, one.setting->key);
  });
  std::vector<Assignment> all;
  for (const auto& [key, value] : record.policy) {
    const auto setting =
        std::ranges::find_if(settings(), [&name = key](const Setting& one) { return one.key == name; });
    // To leave it out could lift a limit.
    if (setting == settings().end())
      return fail(ErrorKind::invalid, "the saved setting `{}` is unknown to this Mayfly", key);
    if (is_replaced(key, value, given)) continue;
    const bool lacks_password = key == "upstream_proxy" && value.empty();
    if (lacks_password && keys.upstream_proxy.empty()) {
      return with_hint(
          with_field(fail(ErrorKind::invalid,
                          "the saved sandbox's upstream proxy has a password, which was not saved"),
                     key),
          "give --upstream-proxy again");
    }
    all.push_back({&*setting, lacks_password ? keys.upstream_proxy : value, "the saved " + key});
  }
  std::ranges::move(given, std::back_inserter(all));
  return all;
}

Result<std::vector<Assignment>> inherit_from(const Store& store, std::vector<Assignment> given) {
  const Setting* from = &setting_for("from");
  const auto named =
      std::find_if(given.rbegin(), given.rend(), [&](const Assignment& one) { return one.setting == from; });
  if (named == given.rend() || named->value.empty()) return given;
  const auto record = store.read(Kind::checkpoint, named->value);
  if (!record) return with_field(Failure(record.error()), "from");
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
