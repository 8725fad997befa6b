#include "agent/connections.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "lib/base/files.h"
#include "lib/base/units.h"

namespace mayfly::agent {
namespace {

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

std::vector<std::string> names_in(const std::string& folder) {
  return list_directory(folder).value_or(std::vector<std::string>());
}

}  // namespace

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

}  // namespace mayfly::agent
