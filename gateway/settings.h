// What the gateway knows of its configuration: the tenants' keys, its own limits and its certificate.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gateway/cluster/peers.h"
#include "lib/base/deadline.h"
#include "lib/program/config_update.h"
#include "proxy/tls.h"

namespace mayfly::gateway {

inline constexpr std::size_t most_connections = 4096;

// Its ceilings and quotas are the pool's business.
struct Tenant {
  std::string name;
  std::vector<std::string> key_hashes;   // SHA-256, in hex
  std::vector<std::string> allow_hosts;  // what its sandboxes get if they name no hosts
  std::size_t max_requests = 1024;       // under way at once
};

// A reload makes new settings. A request keeps those that it began under.
struct Settings {
  static Result<std::shared_ptr<const Settings>> parse(const ConfigUpdate& update);

  // Null if there is none. The time that this takes tells nothing of any stored key.
  const Tenant* tenant_with_key(std::string_view key) const;
  bool may_read_metrics(std::string_view key) const;
  const Tenant* tenant_named(std::string_view name) const;

  std::vector<Tenant> tenants;
  proxy::TlsContext tls;  // null without TLS
  std::string token_secret;
  std::string metrics_key_hash;        // empty if nobody may read the metrics
  std::shared_ptr<const Peers> peers;  // null outside a cluster
  bool is_draining = false;
  bool is_starting = false;
  std::size_t max_connections = most_connections;
  Duration request_timeout = std::chrono::seconds(10);  // for the handshake and a request's head
  Duration idle_timeout = std::chrono::seconds(75);     // between requests, and between pieces of a body
  Duration peer_timeout = std::chrono::seconds(30);     // for a client's machine to give no sign of life
};

}  // namespace mayfly::gateway
