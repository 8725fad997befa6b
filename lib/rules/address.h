// IP addresses, ranges and endpoints, and which addresses are not the public internet.
#pragma once

#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "lib/base/fd.h"

namespace mayfly::rules {

// IPv4 is held as ::ffff:a.b.c.d, so the two spellings of one address cannot be told apart.
struct Address {
  // Takes every form that inet_aton does: 127.1, 0x7f000001 and 2130706433 are all addresses.
  static std::optional<Address> parse(std::string_view text);
  static Address from_v4(std::uint32_t host_order);
  static Address from_socket(const sockaddr* address);

  bool is_v4() const;
  std::uint32_t v4() const;
  std::string text() const;
  sockaddr_storage with_port(std::uint16_t port) const;
  auto operator<=>(const Address&) const = default;

  std::array<std::uint8_t, 16> bytes{};
};

struct Range {
  // ADDRESS or ADDRESS/PREFIX.
  static Result<Range> parse(std::string_view text);
  static Range only(const Address& address) { return {address, 128}; }

  bool contains(const Address& address) const;
  bool contains(const Range& other) const { return bits <= other.bits && contains(other.first); }
  bool overlaps(const Range& other) const { return contains(other) || other.contains(*this); }
  int prefix() const { return first.is_v4() ? bits - 96 : bits; }
  std::string text() const;

  Address first;
  int bits = 128;  // the prefix length out of 128, so an IPv4 /8 is 104
};

struct ReservedBlock {
  Range range;
  std::string_view kind;  // such as "loopback"
};

// Empty for a public address.
std::optional<ReservedBlock> reserved_block(const Address& address);

// An address with a port.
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
