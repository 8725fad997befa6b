#include "agent/network.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <sys/ioctl.h>

#include "lib/base/files.h"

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

}  // namespace mayfly::agent
