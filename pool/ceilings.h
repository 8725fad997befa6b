// What no request may go past: the pool's ceilings, and each tenant's ceilings and quotas.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/policy/all_limits.h"
#include "lib/policy/settings.h"
#include "lib/rules/address.h"
#include "sandbox/sandbox.h"

namespace mayfly::pool {

// A list that is missing is no ceiling; an empty one allows nothing.
struct Ceilings {
  // Settings to put before a request's own, for the defaults that lie above a ceiling.
  std::vector<Assignment> lowered_defaults() const;

  // Fails as `past_ceiling`, or as `invalid` for what `run` would refuse too. Resolves the spec's host paths,
  // so that the path that is used is the one that was checked.
  Result<> enforce(Spec& spec, const Home& home) const;

  // The part of enforce() that checks the limits and the image.
  Result<> check_machine(const Spec& spec) const;

  // The ceiling on `timeout` bounds a sandbox's whole life, or updates could keep it for ever.
  Result<> check_change(const PolicyChange& change, Duration age) const;

  Result<> check_port(const PortSpec& port) const;

  Duration default_ttl() const { return std::min(checkpoint::default_ttl, checkpoint_ttl); }
  Result<> check_ttl(Duration ttl) const;

  Limits limits = no_limits();
  Duration checkpoint_ttl = std::chrono::days(365);  // of paused sandboxes too
  std::optional<std::vector<std::string>> images;    // names, or whole references up to a closing *
  std::optional<std::vector<HostPath>> folders;      // resolved
  // The network's ceilings. They apply only if allow_hosts is present.
  std::optional<std::vector<std::string>> allow_hosts;
  std::vector<std::string> allow_urls;
  std::vector<std::string> allow_private;
  std::string upstream_proxy;
  // Where ports may be published. A pool with ceilings allows only the loopback unless it lists others.
  std::optional<std::vector<rules::Range>> port_addresses;

  // A prewarm command runs outside any sandbox's time limit, so a pool with ceilings allows only the commands
  // in its own configuration.
  std::optional<std::vector<std::string>> prewarms;
  std::string own_file;  // the configuration, resolved, which a sandbox must not be able to rewrite
};

// One who uses the pool through a gateway, and how much of it they may take.
struct Tenant {
  // Refuses a setting that is not known to be safe for tenants, before anything looks at its value.
  static Result<> check_settings(const std::vector<Assignment>& asked);
  static Failure refuse_setting(std::string_view key);

  // Settings to put before a request's own.
  std::vector<Assignment> defaults(bool names_hosts) const;

  std::string name;
  Ceilings ceilings;                     // with no folders; the pool's own hold as well
  std::vector<std::string> allow_hosts;  // for a sandbox whose request has no network rules
  std::uint64_t max_sandboxes = 0;
  std::size_t max_checkpoints = 16;  // paused sandboxes among them
  std::uint64_t max_sent = default_max_sent;
  std::uint64_t max_memory = UINT64_MAX;  // the sum of their sizes
  // Without these, it gets an equal part of the disks' free space.
  std::optional<std::uint64_t> max_disk;
  std::optional<std::uint64_t> max_stored;
};

}  // namespace mayfly::pool
