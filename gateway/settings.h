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

using Tenant = GatewayTenant;

// A reload makes new settings. A request keeps those that it began under.
struct Settings : GatewayConfig {
  static Result<std::shared_ptr<const Settings>> make(const ConfigUpdate& update);

  // Null if there is none. The time that this takes tells nothing of any stored key.
  const Tenant* tenant_with_key(std::string_view key) const;
  bool may_read_metrics(std::string_view key) const;
  const Tenant* tenant_named(std::string_view name) const;

  proxy::TlsContext tls;  // null without TLS
  std::string token_secret;
  std::shared_ptr<const Peers> peers;  // null outside a cluster
  bool is_draining = false;
  bool is_starting = false;
};

}  // namespace mayfly::gateway
