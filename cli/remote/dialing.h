// Connections to a gateway.
#pragma once

#include "base/process.h"
#include "rules/rule.h"

namespace mayfly::cli {

struct GatewayUrl {
  // http://HOST[:PORT] or https://HOST[:PORT].
  static Result<GatewayUrl> parse(std::string_view text);

  bool has_tls = false;
  rules::Authority server;
};

// Plain HTTP goes over the socket, whatever the URL.
struct Line {
  Fd socket;
  Process carrier;  // mayfly-dial, unless the socket is the connection itself
};

Result<Line> dial(const GatewayUrl& url);

}  // namespace mayfly::cli
