// What `mayfly serve` tells the pool and the gateway that it started. Each has a socket to it, on which an
// update of its configuration is one line of JSON, and so is the answer. The closing of that socket tells the
// program to end.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/deadline.h"
#include "lib/base/result.h"

namespace mayfly {

// A replica's number is one byte of a sandbox's id.
inline constexpr unsigned max_replicas = 256;

inline constexpr std::size_t most_connections = 4096;

// What the gateway knows of a tenant. Its ceilings and quotas are the pool's business.
struct GatewayTenant {
  std::string name;
  std::vector<std::string> key_hashes;   // SHA-256, in hex
  std::vector<std::string> allow_hosts;  // what its sandboxes get if they name no hosts
  std::size_t max_requests = 1024;       // under way at once
};

// The gateway's part of the configuration, which pool/config.cpp has read and checked.
struct GatewayConfig {
  std::vector<GatewayTenant> tenants;
  std::string metrics_key_hash;  // empty if nobody may read the metrics
  std::string domain;            // of sandboxes' ports; empty for the host that each request names
  std::size_t max_connections = most_connections;
  Duration request_timeout = std::chrono::seconds(10);  // for the handshake and a request's head
  Duration idle_timeout = std::chrono::seconds(75);     // between requests, and between parts of a body
  Duration peer_timeout = std::chrono::seconds(30);     // for a client's machine to give no sign of life
};

// E2B's SDKs put a sandbox's name in front of a domain. Names under localhost lead to the loopback.
inline std::string domain_at(std::string_view authority) {
  constexpr std::string_view loopback = "127.0.0.1";
  const bool is_loopback = authority.empty() || authority.substr(0, authority.find(':')) == loopback;
  if (!is_loopback) return std::string(authority);
  return std::string("localhost").append(authority.substr(std::min(loopback.size(), authority.size())));
}

struct ConfigUpdate {
  std::string config;  // for the pool: the file's JSON, with all of the tenants
  GatewayConfig gateway;
  std::string certificate;  // PEM; empty without TLS
  std::string private_key;
  std::string token_secret;  // from which the gateway makes sandboxes' tokens
  bool is_trial = false;     // only say whether it could be applied
  bool is_draining = false;  // it is not ready, and takes no new sandbox
  bool is_starting = false;  // there is no pool yet

  // In a cluster. The replicas know each other by the token secret, which they share.
  std::optional<unsigned> replica;
};

// Waits for the answer. Fails with EPIPE if the program has ended.
Result<> send_config(int socket, const ConfigUpdate& update);

// Waits for an update, and answers with what `apply` makes of it. Fails only if the sender has gone.
Result<> receive_config(int socket, const std::function<Result<>(const ConfigUpdate&)>& apply);

}  // namespace mayfly
