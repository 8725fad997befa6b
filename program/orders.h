// What `mayfly serve` tells the pool and the gateway that it started. Each has a socket to it, on which an
// order is one line of JSON, and so is the answer. The closing of that socket tells the program to end.
#pragma once

#include <functional>
#include <string>

#include "base/result.h"

namespace mayfly {

struct Orders {
  std::string config;       // JSON, as docs/gateway.md describes it
  std::string certificate;  // PEM; empty without TLS
  std::string private_key;
  std::string token_secret;  // from which the gateway makes sandboxes' tokens
  bool is_trial = false;     // only say whether they could be obeyed
  bool is_draining = false;
};

// Waits for the answer. Fails with EPIPE if the program has ended.
Result<> give_orders(int socket, const Orders& orders);

// Waits for orders, and answers with what `obey` makes of them. Fails only if the giver has gone.
Result<> take_orders(int socket, const std::function<Result<>(const Orders&)>& obey);

}  // namespace mayfly
