#include "agent/network.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/in.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <resolv.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "lib/base/duplex.h"
#include "lib/base/files.h"
#include "lib/base/units.h"

namespace mayfly::agent {
namespace {

sockaddr socket_address(in_addr_t address) {
  const sockaddr_in internet{.sin_family = AF_INET, .sin_addr = {address}};
  sockaddr generic{};
  std::memcpy(&generic, &internet, sizeof internet);
  return generic;
}

Result<> configure(unsigned long request, void* argument, std::string_view what) {
  const Fd socket = TRY(own(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "cannot create a socket"));
  TRY(check(::ioctl(socket.get(), request, argument), "cannot set the network's {}", what));
  return {};
}

ifreq interface(std::string_view name) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return request;
}

Result<> bring_up(ifreq request) {
  request.ifr_flags = IFF_UP | IFF_RUNNING;
  return configure(SIOCSIFFLAGS, &request, "state");
}

// The IPv4 address of one end of a socket, which may be an IPv6 socket. Zero if it has none.
in_addr_t address_of(int socket, int (*get_name)(int, sockaddr*, socklen_t*)) {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } name{};
  socklen_t size = sizeof name;
  if (get_name(socket, &name.any, &size) != 0) return 0;
  if (name.any.sa_family == AF_INET) return name.v4.sin_addr.s_addr;
  const bool is_mapped = name.any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&name.v6.sin6_addr);
  return is_mapped ? name.v6.sin6_addr.s6_addr32[3] : 0;
}

// To connect a TCP socket to AF_UNSPEC aborts its connection, and wakes whoever waits on it; see connect(2).
void reset_if_from(int socket, in_addr_t own) {
  int protocol = 0;
  socklen_t size = sizeof protocol;
  if (::getsockopt(socket, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) != 0 || protocol != IPPROTO_TCP) return;
  const in_addr_t peer = address_of(socket, ::getpeername);
  if (address_of(socket, ::getsockname) != own || peer == 0 || peer == own) return;
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  // If it fails, the connection is reset when it next sends.
  [[maybe_unused]] const int aborted = ::connect(socket, &nowhere, sizeof nowhere);
}

template <typename Address>
Result<Fd> connect_to(int family, const Address& address, std::uint16_t port) {
  Fd socket = TRY(own(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot create a socket"));
  TRY(check(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            "cannot reach port {} in the sandbox", port));
  return socket;
}

constexpr int lookups_per_batch = 256;

// RFC 792. The guest's own kernel wrote it, so neither IP header has options.
struct Unreachable {
  iphdr outer;
  icmphdr icmp;
  iphdr inner;
  udphdr udp;
  std::array<unsigned char, NS_PACKETSZ> query;
};

std::optional<Lookup> read_lookup(const Unreachable& packet, std::size_t size) {
  if (size < offsetof(Unreachable, query) || packet.icmp.type != ICMP_DEST_UNREACH ||
      packet.inner.protocol != IPPROTO_UDP || packet.udp.dest != htons(NS_DEFAULTPORT)) {
    return std::nullopt;
  }
  ns_msg message{};
  ns_rr question{};
  if (::ns_initparse(packet.query.data(), static_cast<int>(size - offsetof(Unreachable, query)), &message) !=
          0 ||
      ::ns_parserr(&message, ns_s_qd, 0, &question) != 0) {
    return std::nullopt;
  }
  return Lookup{question.name, question.type};
}

}  // namespace

Result<> bring_up_loopback() { return bring_up(interface("lo")); }

Result<> bring_up_ethernet(const Network& network) {
  // The proxy takes IPv4 only; a link-local address would just send solicitations to no one.
  TRY(write_file("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1"));
  ifreq request = interface("eth0");
  request.ifr_addr = socket_address(::inet_addr(network.address.c_str()));
  TRY(configure(SIOCSIFADDR, &request, "address"));
  request.ifr_netmask = socket_address(htonl(static_cast<std::uint32_t>(~0ULL << (32 - network.prefix))));
  TRY(configure(SIOCSIFNETMASK, &request, "mask"));
  TRY(bring_up(request));
  rtentry route{.rt_dst = socket_address(INADDR_ANY),
                .rt_gateway = socket_address(::inet_addr(network.gateway.c_str())),
                .rt_genmask = socket_address(INADDR_ANY),
                .rt_flags = RTF_UP | RTF_GATEWAY};
  const auto added = configure(SIOCADDRT, &route, "route");
  return added || added.error().errnum == EEXIST ? Result<>() : added;
}

void reset_connections_from(const std::string& address) {
  const in_addr_t own = ::inet_addr(address.c_str());
  for (const auto& name : names_in("/proc")) {
    const auto pid = parse_number<pid_t>(name);
    if (pid.value_or(1) == 1) continue;
    Fd process;
    for (const auto& number : names_in("/proc/" + name + "/fd")) {
      // Reading the link does not touch the file, which could be on a FUSE server that is frozen.
      std::array<char, 7> kind{};
      const std::string link = fmt::format("/proc/{}/fd/{}", name, number);
      if (::readlink(link.c_str(), kind.data(), kind.size()) < 0 ||
          std::string_view(kind.data(), kind.size()) != "socket:")
        continue;
      if (!process) process.reset(static_cast<int>(::syscall(SYS_pidfd_open, *pid, 0)));
      const Fd socket(static_cast<int>(
          ::syscall(SYS_pidfd_getfd, process.get(), parse_number<int>(number).value_or(-1), 0)));
      reset_if_from(socket.get(), own);
    }
  }
}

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

Result<Fd> watch_lookups() {
  return own(::socket(AF_INET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_ICMP),
             "cannot watch for lookups");
}

std::vector<Lookup> failed_lookups(int socket) {
  std::vector<Lookup> lookups;
  Unreachable packet{};
  for (int taken = 0; taken < lookups_per_batch; ++taken) {
    const ssize_t size = ::recv(socket, &packet, sizeof packet, 0);
    if (size < 0) break;
    if (auto lookup = read_lookup(packet, size)) lookups.push_back(std::move(*lookup));
  }
  return lookups;
}

}  // namespace mayfly::agent
