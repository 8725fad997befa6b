#include "proxy/network.h"

#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <linux/nsfs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/ether.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <memory>

#include "lib/base/files.h"
#include "lib/base/units.h"
#include "lib/base/user_namespaces.h"
#include "proxy/routes.h"

namespace mayfly::proxy {
namespace {

constexpr std::string_view tap_name = "tap0";
constexpr int loopback_index = 1;

ifreq request_for(std::string_view interface) {
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  return request;
}

Result<Fd> open_socket(int family, int type, int protocol = 0) {
  return own(::socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol), "cannot create a socket");
}

template <typename T>
Result<> set_option(const Fd& socket, int level, int name, const T& value) {
  TRY(check(::setsockopt(socket.get(), level, name, &value, sizeof value), "cannot set socket option {}",
            name));
  return {};
}

template <typename T>
Result<> bind_to(const Fd& socket, const T& address) {
  TRY(check(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            "cannot bind"));
  return {};
}

Result<Fd> open_tap() {
  auto tap = open_file("/dev/net/tun", O_RDWR | O_NONBLOCK);
  if (!tap) {
    return with_hint(Failure(tap.error()),
                     "--allow-host needs it with mode 0666; give a container --device /dev/net/tun");
  }
  ifreq request = request_for(tap_name);
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  TRY(check(::ioctl(tap->get(), TUNSETIFF, &request), "cannot create a tap"));
  // A persistent tap is destroyed with its namespace, in the background. Otherwise closing it would wait for
  // an RCU grace period.
  TRY(check(::ioctl(tap->get(), TUNSETPERSIST, 1), "cannot keep the tap"));
  return tap;
}

// Returns the tap's index.
Result<int> configure_links(const Fd& socket) {
  ifreq request = request_for(tap_name);
  request.ifr_hwaddr.sa_family = ARPHRD_ETHER;
  std::memcpy(request.ifr_hwaddr.sa_data, ::ether_aton(gateway_mac), ETH_ALEN);
  TRY(check(::ioctl(socket.get(), SIOCSIFHWADDR, &request), "cannot set the tap's hardware address"));

  const Address netmask = Address::from_v4(UINT32_MAX << (32 - link_prefix));
  for (const auto& [call, value] :
       {std::pair{SIOCSIFADDR, *Address::parse(gateway_address)}, std::pair{SIOCSIFNETMASK, netmask}}) {
    const sockaddr_storage address = value.with_port(0);
    std::memcpy(&request.ifr_addr, &address, sizeof request.ifr_addr);
    TRY(check(::ioctl(socket.get(), call, &request), "cannot set the tap's address"));
  }
  for (const std::string_view name : {std::string_view("lo"), tap_name}) {
    request = request_for(name);
    request.ifr_flags = IFF_UP;
    TRY(check(::ioctl(socket.get(), SIOCSIFFLAGS, &request), "cannot bring {} up", name));
  }
  TRY(check(::ioctl(socket.get(), SIOCGIFINDEX, &request), "cannot find the tap"));
  return request.ifr_ifindex;
}

// Turns off IPv6 chatter, and ping replies that would seem to come from a real host. Security depends on
// neither, so a failure (on a read-only /proc/sys) is ignored.
void quieten() {
  (void)write_file("/proc/sys/net/ipv6/conf/all/disable_ipv6", "1");
  (void)write_file("/proc/sys/net/ipv4/icmp_echo_ignore_all", "1");
}

Result<> add_routes(const Policy& policy, int tap_index) {
  Routes routes = TRY(Routes::open());
  for (const Range& range : policy.routes()) TRY(routes.add(range, RTN_LOCAL, loopback_index));
  // A wide rule would otherwise claim the guest's own address.
  return routes.add(Range::only(*Address::parse(guest_address)), RTN_UNICAST, tap_index);
}

// Accepted sockets inherit TCP_NODELAY from the listener.
Result<Fd> listen_on(std::uint16_t port) {
  Fd socket = TRY(open_socket(AF_INET, SOCK_STREAM));
  TRY(set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1));
  TRY(bind_to(socket, Address::from_v4(INADDR_ANY).with_port(port)));
  TRY(check(::listen(socket.get(), SOMAXCONN), "cannot listen on port {}", port));
  return socket;
}

// A packet socket that gets the headers of the guest's IPv4 packets. Of TCP, its filter passes only SYNs.
Result<Fd> watch_tap(int tap_index) {
  constexpr std::uint32_t enough_for_headers = 128;
  constexpr std::uint32_t tcp_flags_offset = 13;
  sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(iphdr, protocol)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_TCP, 0, 3),
      BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0),
      BPF_STMT(BPF_LD | BPF_B | BPF_IND, tcp_flags_offset),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_SYN, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, enough_for_headers),
      BPF_STMT(BPF_RET | BPF_K, 0),
  };
  Fd socket = TRY(open_socket(AF_PACKET, SOCK_DGRAM));
  TRY(set_option(socket, SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{std::size(code), code}));
  TRY(set_option(socket, SOL_SOCKET, SO_RCVBUF, static_cast<int>(MiB)));
  TRY(bind_to(
      socket,
      sockaddr_ll{.sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_IP), .sll_ifindex = tap_index}));
  return socket;
}

Result<Network> set_up_namespace(const Policy& policy) {
  Network network;
  quieten();
  network.tap = TRY(open_tap());
  network.name_server = TRY(open_socket(AF_INET, SOCK_DGRAM));
  const int tap_index = TRY(configure_links(network.name_server));
  TRY(add_routes(policy, tap_index));
  TRY(set_option(network.name_server, SOL_SOCKET, SO_RCVBUF, static_cast<int>(MiB)));
  TRY(bind_to(network.name_server, Address::parse(gateway_address)->with_port(dns_port)));
  for (const std::uint16_t port : policy.ports()) network.listeners.push_back(TRY(listen_on(port)));
  network.watcher = TRY(watch_tap(tap_index));
  network.refuser = TRY(open_socket(AF_INET, SOCK_RAW, IPPROTO_RAW));
  return network;
}

}  // namespace

// A child in the new namespaces does the work. It shares our memory and descriptors, and we are suspended
// until it exits (CLONE_VFORK), so it can simply store its result in `job`.
Result<Network> Network::create(const Policy& policy) {
  struct Job {
    const Policy& policy;
    Result<Network> network = fail("the process that builds it was killed");
  } job{policy};
  const auto work = [](void* argument) {
    Job& shared = *static_cast<Job*>(argument);
    shared.network = set_up_namespace(shared.policy);
    return 0;
  };
  constexpr std::size_t stack_size = 256 * KiB;
  const auto stack = std::make_unique_for_overwrite<char[]>(stack_size);
  constexpr int flags = CLONE_NEWUSER | CLONE_NEWNET | CLONE_VM | CLONE_FILES | CLONE_VFORK | SIGCHLD;
  const pid_t child = ::clone(work, stack.get() + stack_size, flags, &job);
  if (child > 0) {
    TEMP_FAILURE_RETRY(::waitpid(child, nullptr, 0));
  } else {
    job.network = fail_errno("cannot create a user and a network namespace");
  }
  if (!job.network && (child < 0 || job.network.error().errnum == EPERM))
    job.network.error().hint = how_to_allow_namespaces();
  if (!job.network) return in_context("the sandbox's network", job.network.error());
  return std::move(job.network);
}

Result<std::vector<Fd>> Network::extend(int tap, const Policy& policy) {
  const Fd network = TRY(own(::ioctl(tap, TUNGETDEVNETNS), "cannot find the sandbox's network"));
  const Fd user = TRY(own(::ioctl(network.get(), NS_GET_USERNS), "cannot find the owner of that network"));
  TRY(check(::setns(user.get(), CLONE_NEWUSER), "cannot enter the sandbox's user namespace"));
  TRY(check(::setns(network.get(), CLONE_NEWNET), "cannot enter the sandbox's network"));
  TRY(add_routes(policy, static_cast<int>(::if_nametoindex(std::string(tap_name).c_str()))));
  std::vector<Fd> listeners;
  for (const std::uint16_t port : policy.ports()) {
    auto listener = listen_on(port);
    if (listener || listener.error().errnum != EADDRINUSE) listeners.push_back(TRY(std::move(listener)));
  }
  return listeners;
}

}  // namespace mayfly::proxy
