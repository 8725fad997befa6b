#include "agent/lookups.h"

#include <netinet/ip_icmp.h>
#include <netinet/udp.h>
#include <resolv.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

namespace mayfly::agent {
namespace {

constexpr int batch = 256;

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

Result<Fd> watch_lookups() {
  return own(::socket(AF_INET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_ICMP),
             "cannot watch for lookups");
}

std::vector<Lookup> failed_lookups(int socket) {
  std::vector<Lookup> lookups;
  Unreachable packet{};
  for (int taken = 0; taken < batch; ++taken) {
    const ssize_t size = ::recv(socket, &packet, sizeof packet, 0);
    if (size < 0) break;
    if (auto lookup = read_lookup(packet, size)) lookups.push_back(std::move(*lookup));
  }
  return lookups;
}

}  // namespace mayfly::agent
