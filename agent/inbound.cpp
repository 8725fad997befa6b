#include "agent/inbound.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "agent/protocol.h"
#include "lib/base/duplex.h"

namespace mayfly::agent {
namespace {

template <typename Address>
Result<Fd> connect_to(int family, const Address& address, std::uint16_t port) {
  Fd socket = TRY(own(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot create a socket"));
  TRY(check(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            "cannot reach port {} in the sandbox", port));
  return socket;
}

}  // namespace

Result<> carry_inbound(int socket, std::uint16_t port) {
  auto server = connect_to(AF_INET, sockaddr_in{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}, port);
  // A server that is told to listen on "localhost" may choose IPv6 alone, as Node does.
  if (!server) server = connect_to(AF_INET6, sockaddr_in6{AF_INET6, htons(port), 0, in6addr_loopback}, port);
  if (!server) return Failure(server.error());
  const int on = 1;
  ::setsockopt(server->get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  TRY(set_nonblocking(server->get()));
  TRY(send_frame(socket, Kind::done));
  carry_both_ways(socket, server->get());
  return {};
}

}  // namespace mayfly::agent
