#include "lib/rules/endpoint.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "lib/base/units.h"

namespace mayfly::rules {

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
