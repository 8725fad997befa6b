// An address with a port, and a connection to one.
#pragma once

#include "lib/base/fd.h"
#include "lib/rules/address.h"

namespace mayfly::rules {

struct Endpoint {
  // ADDRESS:PORT.
  static Result<Endpoint> parse(std::string_view text);
  bool operator==(const Endpoint&) const = default;

  // A non-blocking TCP socket, which becomes writable once it has connected or failed to.
  Result<Fd> start_connecting() const;

  Address address;
  std::uint16_t port = 0;
};

}  // namespace mayfly::rules
