#include "lib/rules/address.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "lib/base/units.h"

namespace mayfly::rules {
namespace {

// The first match counts. The last three are all of IPv6 outside global unicast, 2000::/3.
constexpr std::pair<std::string_view, std::string_view> reserved_blocks[] = {
    {"0.0.0.0/8", "reserved"},
    {"10.0.0.0/8", "private"},
    {"100.64.0.0/10", "carrier-grade NAT"},
    {"127.0.0.0/8", "loopback"},
    {"168.63.129.16", "cloud platform"},
    {"169.254.0.0/16", "link-local"},
    {"172.16.0.0/12", "private"},
    {"192.0.0.0/24", "reserved"},
    {"192.88.99.0/24", "6to4"},
    {"192.168.0.0/16", "private"},
    {"224.0.0.0/4", "multicast"},
    {"240.0.0.0/4", "reserved"},
    {"::1", "loopback"},
    {"64:ff9b::/96", "NAT64"},
    {"64:ff9b:1::/48", "NAT64"},
    {"2001::/32", "Teredo"},
    {"2002::/16", "6to4"},
    {"fc00::/7", "private"},
    {"fe80::/10", "link-local"},
    {"ff00::/8", "multicast"},
    {"::/3", "reserved"},
    {"4000::/2", "reserved"},
    {"8000::/1", "reserved"},
};

Address masked(Address address, int bits) {
  for (auto& byte : address.bytes) {
    byte &= static_cast<std::uint8_t>(0xff00 >> std::clamp(bits, 0, 8));
    bits -= 8;
  }
  return address;
}

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
  // inet_aton would stop at a space and ignore the rest.
  if (text.find_first_not_of("0123456789abcdefABCDEFxX.:") != std::string_view::npos) return std::nullopt;
  const std::string terminated(text);
  if (in_addr v4{}; ::inet_aton(terminated.c_str(), &v4) != 0) return from_v4(ntohl(v4.s_addr));
  if (Address v6; ::inet_pton(AF_INET6, terminated.c_str(), v6.bytes.data()) == 1) return v6;
  return std::nullopt;
}

Address Address::from_v4(std::uint32_t host_order) {
  Address address;
  address.bytes[10] = address.bytes[11] = 0xff;
  const std::uint32_t network_order = htonl(host_order);
  std::memcpy(&address.bytes[12], &network_order, 4);
  return address;
}

Address Address::from_socket(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    return from_v4(ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr));
  }
  Address v6;
  std::memcpy(v6.bytes.data(), &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, 16);
  return v6;
}

bool Address::is_v4() const { return masked(*this, 96) == from_v4(0); }

std::uint32_t Address::v4() const {
  std::uint32_t network_order = 0;
  std::memcpy(&network_order, &bytes[12], 4);
  return ntohl(network_order);
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return is_v4() ? ::inet_ntop(AF_INET, &bytes[12], text.data(), text.size())
                 : ::inet_ntop(AF_INET6, bytes.data(), text.data(), text.size());
}

sockaddr_storage Address::with_port(std::uint16_t port) const {
  sockaddr_storage storage{};
  if (is_v4()) {
    const sockaddr_in in{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(v4())}};
    std::memcpy(&storage, &in, sizeof in);
  } else {
    sockaddr_in6 in{.sin6_family = AF_INET6, .sin6_port = htons(port)};
    std::memcpy(&in.sin6_addr, bytes.data(), bytes.size());
    std::memcpy(&storage, &in, sizeof in);
  }
  return storage;
}

Result<Range> Range::parse(std::string_view text) {
  const auto slash = text.find('/');
  const auto first = Address::parse(text.substr(0, slash));
  if (!first) return fail("expected an address or a range such as 10.0.0.0/8");
  if (slash == std::string_view::npos) return only(*first);

  const int width = text.find(':') == std::string_view::npos ? 32 : 128;
  const auto prefix = parse_number<int>(text.substr(slash + 1));
  if (!prefix || *prefix < 0 || *prefix > width) return fail("the prefix must be from 0 to {}", width);
  const int bits = 128 - width + *prefix;
  const Range range{masked(*first, bits), bits};
  if (range.first != *first) return fail("bits are set past the prefix; that range is {}", range.text());
  return range;
}

bool Range::contains(const Address& address) const {
  return address.is_v4() == first.is_v4() && masked(address, bits) == first;
}

std::string Range::text() const {
  return bits == 128 ? first.text() : fmt::format("{}/{}", first.text(), prefix());
}

std::optional<ReservedBlock> reserved_block(const Address& address) {
  static const auto blocks = [] {
    std::vector<ReservedBlock> parsed;
    for (const auto& [text, kind] : reserved_blocks) parsed.push_back({*Range::parse(text), kind});
    return parsed;
  }();
  for (const auto& block : blocks) {
    if (block.range.contains(address)) return block;
  }
  return std::nullopt;
}

Result<Endpoint> Endpoint::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  const auto address = Address::parse(text.substr(0, colon));
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  if (colon == std::string_view::npos || !address || !port) return fail("'{}' is not ADDRESS:PORT", text);
  return Endpoint{*address, *port};
}

Result<Fd> Endpoint::start_connecting() const {
  const sockaddr_storage peer = address.with_port(port);
  Fd socket = TRY(own(::socket(peer.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "no socket"));
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof peer) != 0 &&
      errno != EINPROGRESS) {
    return fail_errno("no connection");
  }
  return socket;
}

}  // namespace mayfly::rules
