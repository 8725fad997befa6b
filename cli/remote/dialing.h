// Connections to a gateway.
#pragma once

#include <memory>

#include "lib/base/process.h"
#include "lib/http/stream.h"
#include "lib/rules/rule.h"

namespace mayfly::cli {

struct GatewayUrl {
  // http://HOST[:PORT] or https://HOST[:PORT].
  static Result<GatewayUrl> parse(std::string_view text);

  bool has_tls = false;
  rules::Authority server;
};

// Plain HTTP goes over the stream, whatever the URL. For TLS, mayfly-dial is at its other end.
Result<std::unique_ptr<ByteStream>> dial(const GatewayUrl& url);

}  // namespace mayfly::cli
