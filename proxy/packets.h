// Packets that no listener takes: what the guest tried, and the reply that makes it fail at once.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "proxy/rules.h"

namespace mayfly::proxy {

struct Attempt {
  std::string protocol;  // "tcp", "udp", "icmp", or "ip-" and its number
  Address address;
  std::uint16_t port = 0;
  std::string refusal;  // an IPv4 packet for the guest; empty where none may be sent
};

// Takes the start of an IPv4 packet. Empty unless it opens something: a SYN, a datagram or a ping.
std::optional<Attempt> read_attempt(std::string_view packet);

}  // namespace mayfly::proxy
