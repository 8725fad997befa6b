#include "proxy/routes.h"

#include <linux/rtnetlink.h>

#include <cstring>

namespace mayfly::proxy {
namespace {

struct Request {
  Request(std::uint16_t type, int flags, const Range& destination)
      : header{.nlmsg_len = NLMSG_LENGTH(sizeof(rtmsg)),
               .nlmsg_type = type,
               .nlmsg_flags = static_cast<std::uint16_t>(NLM_F_REQUEST | flags)} {
    const bool v4 = destination.first.is_v4();
    route.rtm_family = v4 ? AF_INET : AF_INET6;
    route.rtm_dst_len = static_cast<unsigned char>(destination.prefix());
    append(RTA_DST, &destination.first.bytes[v4 ? 12 : 0], v4 ? 4 : 16);
  }

  void append(std::uint16_t type, const void* value, std::size_t size) {
    const rtattr attribute{.rta_len = static_cast<std::uint16_t>(RTA_LENGTH(size)), .rta_type = type};
    char* end = attributes.data() + header.nlmsg_len - NLMSG_LENGTH(sizeof(rtmsg));
    std::memcpy(end, &attribute, sizeof attribute);
    std::memcpy(end + sizeof attribute, value, size);
    header.nlmsg_len += attribute.rta_len;
  }

  nlmsghdr header;
  rtmsg route{};
  std::array<char, 32> attributes{};
};

// The kernel answers before send() returns. The rest of a longer answer is dropped.
Result<rtmsg> ask(int socket, const Request& request) {
  struct {
    nlmsghdr header;
    union {
      int error;
      rtmsg route;
    };
  } reply{};
  TRY(check(::send(socket, &request, request.header.nlmsg_len, 0), "cannot ask for a route"));
  TRY(check(::recv(socket, &reply, sizeof reply, MSG_DONTWAIT), "cannot read a route"));
  if (reply.header.nlmsg_type != NLMSG_ERROR) return reply.route;
  if (reply.error == 0) return rtmsg{};
  return Failure(Error{.message = errno_text(-reply.error), .errnum = -reply.error});
}

}  // namespace

Result<Routes> Routes::open() {
  Routes routes;
  routes.socket_ =
      TRY(own(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), "cannot open rtnetlink"));
  return routes;
}

Result<> Routes::add(const Range& range, unsigned char type, int interface) {
  Request request(RTM_NEWROUTE, NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE, range);
  request.route.rtm_table = RT_TABLE_LOCAL;
  request.route.rtm_protocol = RTPROT_STATIC;
  request.route.rtm_scope = type == RTN_LOCAL ? RT_SCOPE_HOST : RT_SCOPE_LINK;
  request.route.rtm_type = type;
  request.append(RTA_OIF, &interface, sizeof interface);
  const auto added = ask(socket_.get(), request);
  if (!added) return in_context("cannot route " + range.text(), added.error());
  return {};
}

Result<bool> Routes::is_own(const Address& address) {
  const auto route = ask(socket_.get(), Request(RTM_GETROUTE, 0, Range::only(address)));
  if (route) return route->rtm_type != RTN_UNICAST;
  // These say that no route leads there, or that the kernel has no IPv6.
  for (const int code : {ENETUNREACH, EHOSTUNREACH, EACCES, EINVAL, EOPNOTSUPP, EAFNOSUPPORT}) {
    if (route.error().errnum == code) return false;
  }
  return in_context("cannot find the route to " + address.text(), route.error());
}

}  // namespace mayfly::proxy
