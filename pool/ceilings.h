// What no request may go past.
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

}  // namespace mayfly::pool
