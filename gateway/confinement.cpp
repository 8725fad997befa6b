#include "gateway/confinement.h"

#include <sys/socket.h>
#include <sys/syscall.h>

#include "lib/base/units.h"
#include "lib/confine/landlock.h"
#include "lib/confine/privileges.h"
#include "lib/confine/syscall_filter.h"
#include "lib/program/config_update.h"

namespace mayfly::gateway {
namespace {

using namespace mayfly::confine;

constexpr std::size_t stack_size = 256 * KiB;
constexpr std::uint64_t max_heap = GiB;

constexpr int socket_calls[] = {SYS_accept4, SYS_getpeername, SYS_getsockopt, SYS_recvfrom,
                                SYS_recvmsg, SYS_setsockopt,  SYS_shutdown};

// With neither socket() nor connect(), a gateway that is taken over cannot reach the pool's own socket, or
// any other. It can act only as the tenants can. A pair of datagram sockets could send to any address.
Result<> restrict_system_calls() {
  SyscallFilter filter;
  filter.allow_all(socket_calls);
  // MSG_FASTOPEN would make a send connect.
  filter.allow(SYS_sendto, {masked(3, MSG_FASTOPEN, 0)});
  filter.allow(SYS_sendmsg, {masked(2, MSG_FASTOPEN, 0)});
  filter.allow(SYS_socketpair, {is(0, AF_UNIX), is(1, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)});
  filter.allow_threads();
  filter.forbid_programs();
  return filter.load();
}

}  // namespace

Result<> confine() {
  TRY(limit_address_space(max_heap + most_connections * stack_size, stack_size));
  TRY(leave_root());
  TRY(hide_memory());
  TRY(keep_only_capabilities({}));
  if (landlock_version() > 0) TRY(Reach().enforce());
  return restrict_system_calls();
}

}  // namespace mayfly::gateway
