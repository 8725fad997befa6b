#include "proxy/packets.h"

#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include <cstring>

namespace mayfly::proxy {
namespace {

template <typename T>
std::optional<T> header_at(std::string_view packet, std::size_t offset) {
  if (packet.size() < offset + sizeof(T)) return std::nullopt;
  T header;
  std::memcpy(&header, packet.data() + offset, sizeof header);
  return header;
}

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// RFC 1071, in network order.
std::uint16_t checksum(std::string_view bytes) {
  std::uint32_t sum = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    sum += static_cast<std::uint32_t>(static_cast<unsigned char>(bytes[at])) << (at % 2 == 0 ? 8 : 0);
  }
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return htons(static_cast<std::uint16_t>(~sum));
}

// The raw socket fills in the length and the checksum.
std::string reply_header(const iphdr& ip, std::uint8_t protocol) {
  return bytes_of(
      iphdr{.ihl = 5, .version = 4, .ttl = 64, .protocol = protocol, .saddr = ip.daddr, .daddr = ip.saddr});
}

// The RST that refuses a SYN (RFC 9293, section 3.10.7.1). An ICMP error would be slower, because Linux may
// send a second SYN before it gives up.
std::string reset(const iphdr& ip, const tcphdr& syn) {
  tcphdr tcp{};
  tcp.th_sport = syn.th_dport;
  tcp.th_dport = syn.th_sport;
  tcp.th_ack = htonl(ntohl(syn.th_seq) + 1);
  tcp.th_off = sizeof tcp / 4;
  tcp.th_flags = TH_RST | TH_ACK;
  const std::string pseudo_header =
      bytes_of(ip.daddr) + bytes_of(ip.saddr) + bytes_of(htons(IPPROTO_TCP)) + bytes_of(htons(sizeof tcp));
  tcp.th_sum = checksum(pseudo_header + bytes_of(tcp));
  return reply_header(ip, IPPROTO_TCP) + bytes_of(tcp);
}

// RFC 792: the error quotes the packet's header and eight bytes more.
std::string unreachable(const iphdr& ip, std::string_view packet, std::uint8_t code) {
  const std::string quoted(packet.substr(0, ip.ihl * 4U + 8));
  icmphdr icmp{.type = ICMP_DEST_UNREACH, .code = code};
  icmp.checksum = checksum(bytes_of(icmp) + quoted);
  return reply_header(ip, IPPROTO_ICMP) + bytes_of(icmp) + quoted;
}

}  // namespace

std::optional<Attempt> read_attempt(std::string_view packet) {
  const auto ip = header_at<iphdr>(packet, 0);
  if (!ip || ip->version != 4 || ip->ihl < 5 || (ntohs(ip->frag_off) & IP_OFFMASK) != 0) return std::nullopt;
  const std::size_t payload = ip->ihl * 4U;
  const Address address = Address::from_v4(ntohl(ip->daddr));

  Attempt attempt;
  if (ip->protocol == IPPROTO_TCP) {
    const auto tcp = header_at<tcphdr>(packet, payload);
    if (!tcp || (tcp->th_flags & (TH_SYN | TH_ACK | TH_RST)) != TH_SYN) return std::nullopt;
    attempt = {"tcp", address, ntohs(tcp->th_dport), reset(*ip, *tcp)};
  } else if (ip->protocol == IPPROTO_UDP) {
    const auto udp = header_at<udphdr>(packet, payload);
    if (!udp) return std::nullopt;
    attempt = {"udp", address, ntohs(udp->uh_dport), unreachable(*ip, packet, ICMP_PORT_UNREACH)};
  } else if (ip->protocol == IPPROTO_ICMP) {
    if (header_at<std::uint8_t>(packet, payload) != ICMP_ECHO) return std::nullopt;
    attempt = {"icmp", address, 0, unreachable(*ip, packet, ICMP_PKT_FILTERED)};
  } else {
    attempt = {fmt::format("ip-{}", ip->protocol), address, 0, unreachable(*ip, packet, ICMP_PROT_UNREACH)};
  }
  if (IN_MULTICAST(address.v4()) || address.v4() == INADDR_BROADCAST) attempt.refusal.clear();
  return attempt;
}

}  // namespace mayfly::proxy
