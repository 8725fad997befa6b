#include "pool/ceilings.h"

#include <sys/stat.h>

#include <algorithm>

#include "lib/api/refusal.h"
#include "lib/base/files.h"
#include "lib/rules/address.h"
#include "rootfs/image_store.h"
#include "workspace/mounts.h"
#include "workspace/paths.h"

namespace mayfly::pool {
namespace {

Failure forbid(std::string_view field, std::string_view what) {
  return with_hint(
      api::refuse(ErrorKind::past_ceiling, field, fmt::format("this pool does not allow {}", what)),
      "the ceilings are in the pool's configuration");
}

Result<> check_image(const Ceilings& ceilings, const std::string& image) {
  if (!ceilings.images) return {};
  const std::string name = TRY(api::blame_by_name("image", rootfs::canonical_name(image)));
  const auto covers = [&](const std::string& allowed) {
    return allowed.ends_with('*')
               ? rootfs::full_reference(name).starts_with(allowed.substr(0, allowed.size() - 1))
               : name == allowed;
  };
  // A built image was made of one that is allowed.
  if (!name.starts_with(rootfs::built_prefix) && std::ranges::none_of(*ceilings.images, covers))
    return forbid("image", image);
  return {};
}

bool range_covers(std::string_view ceiling, std::string_view asked) {
  const auto outer = rules::Range::parse(ceiling);
  const auto inner = rules::Range::parse(asked);
  return outer && inner && outer->contains(*inner);
}

Result<> check_covered(const char* field, const std::vector<std::string>& asked,
                       const std::vector<std::string>& ceilings,
                       bool (*covers)(std::string_view, std::string_view)) {
  for (const auto& value : asked) {
    if (std::ranges::none_of(ceilings, [&](const auto& ceiling) { return covers(ceiling, value); }))
      return forbid(field, value);
  }
  return {};
}

Result<> check_egress(const Ceilings& ceilings, const EgressSpec& egress) {
  if (!ceilings.allow_hosts) return {};
  std::vector<std::string> allowed = *ceilings.allow_hosts;
  allowed.insert(allowed.end(), ceilings.allow_urls.begin(), ceilings.allow_urls.end());
  TRY(check_covered("allow_hosts", egress.allow_hosts, allowed, rule_covers));
  TRY(check_covered("allow_urls", egress.allow_urls, allowed, rule_covers));
  TRY(check_covered("allow_private", egress.allow_private, ceilings.allow_private, range_covers));
  // The URL may hold a password, so it is not repeated.
  if (!egress.upstream_proxy.empty() && egress.upstream_proxy != ceilings.upstream_proxy)
    return forbid("upstream_proxy", "that proxy");
  return {};
}

// A path that has no symlink left in it, whether or not it exists.
Result<std::string> resolve(const char* field, const std::string& path) {
  if (!path.starts_with('/')) return api::invalid(field, fmt::format("'{}' is not an absolute path", path));
  // Resolved twice, because the first pass may uncover a symlink, as in missing/../link.
  std::string resolved = workspace::resolve_on_host("/", workspace::resolve_on_host("/", path));
  for (std::string part = resolved; part != "/"; part = parent_path(part)) {
    struct stat status {};
    if (::lstat(part.c_str(), &status) == 0 && S_ISLNK(status.st_mode))
      return api::invalid(field, fmt::format("{} is a symlink that leads nowhere", part));
  }
  return resolved;
}

Result<> check_path(const Ceilings& ceilings, const char* field, const HostPath& asked) {
  if (asked.writable && !ceilings.own_file.empty() && is_within(ceilings.own_file, asked.path)) {
    return with_hint(api::refuse(ErrorKind::past_ceiling, field,
                                 asked.path + " would let the sandbox change the pool's configuration"),
                     "keep that file outside the folders that tasks write to");
  }
  const auto covers = [&](const HostPath& folder) {
    return is_within(asked.path, folder.path) && (folder.writable || !asked.writable);
  };
  if (!ceilings.folders || std::ranges::any_of(*ceilings.folders, covers)) return {};
  return forbid(field, fmt::format("{} {}", asked.writable ? "writing to" : "reading", asked.path));
}

Result<> confine(const Ceilings& ceilings, const char* field, std::string& path, bool writable) {
  path = TRY(resolve(field, path));
  return check_path(ceilings, field, {path, writable});
}

// Opening anything else could block, or reach the pool's own descriptors.
Result<> check_plain_file(const char* field, const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || S_ISREG(status.st_mode) || path == "/dev/null") return {};
  return api::invalid(field, fmt::format("{} is not a regular file", path));
}

Result<> check_paths(const Ceilings& ceilings, Spec& spec, const Home& home) {
  WorkspaceSpec& workspace = spec.workspace;
  const bool writes_back = !workspace.discard && workspace.changes_to.empty();
  for (MountSpec& mount : workspace.mounts)
    TRY(confine(ceilings, "mounts", mount.host, mount.writable && writes_back));
  for (const auto& [setting, path] : files_named_by(spec)) {
    if (setting.host_file == HostFile::mount) continue;
    const bool is_read = setting.host_file == HostFile::read_file;
    TRY(confine(ceilings, setting.key, path, !is_read));
    if (is_read) TRY(api::blame_by_name(setting.key, real_path(path)));
    if (setting.host_file != HostFile::written_folder) TRY(check_plain_file(setting.key, path));
  }

  // plan_mounts() creates missing :rw folders, so those are checked before it runs. It may also add mounts
  // for git repositories, so its result is checked too.
  if (!ceilings.folders) return {};
  for (const MountSpec& mount : workspace.mounts) {
    if (mount.writable && !exists(mount.host)) TRY(check_path(ceilings, "mounts", {mount.host, true}));
  }
  const auto planned = TRY(api::blame_by_name("mounts", workspace::plan_mounts(workspace, home)));
  for (const auto& mount : planned)
    TRY(check_path(ceilings, "mounts", {mount.host, mount.writable && writes_back}));
  return {};
}

}  // namespace

std::vector<Assignment> Ceilings::lowered_defaults() const {
  std::vector<Assignment> assignments;
  for (const Setting* setting : limits_above(Limits{}, limits))
    assignments.push_back({setting, setting->field.save({.limits = limits}).front(), setting->key});
  return assignments;
}

Result<> Ceilings::check_ttl(Duration ttl) const {
  if (ttl > checkpoint_ttl) return forbid("ttl", "more than " + format_duration(checkpoint_ttl));
  return {};
}

Result<> Ceilings::check_machine(const Spec& spec) const {
  if (const auto over = limits_above(spec.limits, limits); !over.empty())
    return forbid(over[0]->key, "more than " + show_limit(*over[0], limits));
  return check_image(*this, spec.image);
}

Result<> Ceilings::check_change(const PolicyChange& change, Duration age) const {
  if (change.timeout && *change.timeout > limits.timeout - std::max(age, Duration())) {
    return forbid("timeout", fmt::format("a life of more than {}, and this sandbox has had {}",
                                         format_duration(limits.timeout),
                                         format_duration(std::chrono::ceil<std::chrono::seconds>(age))));
  }
  const EgressSpec opened{.allow_hosts = change.rules.allow_hosts, .allow_urls = change.rules.allow_urls};
  TRY(api::blame_by_name("", validate(opened)));
  return check_egress(*this, opened);
}

Result<> Ceilings::check_port(const PortSpec& port) const {
  const auto has_it = [&](const rules::Range& range) {
    return range.contains(*rules::Address::parse(port.address));
  };
  if (!port_addresses || std::ranges::any_of(*port_addresses, has_it)) return {};
  return forbid("ports", "publishing a port at " + port.address);
}

Result<> Ceilings::enforce(Spec& spec, const Home& home) const {
  TRY(check_machine(spec));
  if (prewarms && !spec.prewarm.empty() && std::ranges::count(*prewarms, spec.prewarm) == 0)
    return forbid("prewarm", "a command that it was not configured with");
  TRY(check_egress(*this, spec.egress));
  for (const PortSpec& port : spec.ports) TRY(check_port(port));
  return check_paths(*this, spec, home);
}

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
