// What `mayfly serve` tells the pool and the gateway that it started. Each has a socket to it, on which an
// update of its configuration is one line of JSON, and so is the answer. The closing of that socket tells the
// program to end.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "lib/base/result.h"

namespace mayfly {

// A replica's number is one byte of a sandbox's id.
inline constexpr unsigned max_replicas = 256;

struct ConfigUpdate {
  std::string config;       // JSON, as docs/gateway.md describes it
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
