#include "proxy/confinement.h"

#include <linux/netlink.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/files.h"
#include "lib/base/units.h"
#include "lib/confine/landlock.h"
#include "lib/confine/privileges.h"
#include "lib/confine/syscall_filter.h"

namespace mayfly::proxy {
namespace {

using namespace mayfly::confine;

constexpr rlim_t max_memory = 512 * MiB;
constexpr std::size_t stack_size = MiB;

// What getaddrinfo() reads: its settings, and the libraries that they name.
constexpr const char* system_paths[] = {"/etc", "/usr", "/lib", "/lib64", "/etc/hosts", "/etc/resolv.conf"};

constexpr int allowed_calls[] = {
    // Sockets and the event loop.
    SYS_accept4, SYS_bind, SYS_connect, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_eventfd2,
    SYS_getsockname, SYS_getsockopt, SYS_recvfrom, SYS_recvmsg, SYS_sendmmsg, SYS_sendmsg, SYS_sendto,
    SYS_setsockopt, SYS_shutdown, SYS_timerfd_create, SYS_timerfd_settime,
    // Reading the resolver's files and the trusted roots.
    SYS_getdents64, SYS_newfstatat, SYS_uname};

// Limits which files can be read. Opening one to write is refused by the seccomp filter, even on a kernel
// without Landlock.
Result<> restrict_files(const std::vector<std::string>& readable) {
  static Reach reach;
  for (const auto& path : readable) reach.allow(path, Access::read);
  for (const char* path : system_paths) reach.allow(path, Access::read);
  // If resolv.conf links into /run, its target is replaced when the network changes, so allow the folder.
  if (const auto target = real_path("/etc/resolv.conf");
      target && parent_path(*target).starts_with("/run/")) {
    reach.allow(parent_path(*target), Access::read);
  }
  return reach.enforce();
}

// Unix sockets are refused, so a proxy that is taken over cannot reach Mayfly's sockets or the user's. A name
// service that needs one then fails, and glibc moves on to the next that the host has configured.
Result<> restrict_system_calls() {
  SyscallFilter filter;
  filter.allow_all(allowed_calls);
  filter.allow_threads();
  filter.forbid_programs();
  for (const int family : {AF_INET, AF_INET6}) filter.allow(SYS_socket, {is(0, family)});
  filter.allow(SYS_socket, {is(0, AF_NETLINK), is(2, NETLINK_ROUTE)});
  for (const int request : {FIONBIO, FIONREAD, TIOCOUTQ}) filter.allow(SYS_ioctl, {is(1, request)});
  for (const int command : {F_GETFD, F_SETFD, F_GETFL}) filter.allow(SYS_fcntl, {is(1, command)});
  filter.allow(SYS_openat, {masked(2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)});
  return filter.load();
}

}  // namespace

Result<std::size_t> allow_descriptors(std::size_t wanted) {
  rlimit limit{};
  TRY(check(::getrlimit(RLIMIT_NOFILE, &limit), "cannot read the descriptor limit"));
  limit.rlim_cur = limit.rlim_max = std::min<rlim_t>(limit.rlim_max, wanted);
  TRY(check(::setrlimit(RLIMIT_NOFILE, &limit), "cannot set the descriptor limit"));
  return limit.rlim_cur;
}

Result<std::vector<std::string>> confine(const std::vector<std::string>& readable) {
  std::vector<std::string> layers{"memory_limit", "no_capabilities", "seccomp"};
  TRY(limit_address_space(max_memory, stack_size));
  if (TRY(leave_root())) layers.emplace_back("uid");
  TRY(hide_memory());  // again, because a change of user undoes it
  TRY(keep_only_capabilities({}));
  if (landlock_version() > 0) {
    TRY(restrict_files(readable));
    layers.emplace_back("landlock");
  }
  TRY(restrict_system_calls());
  return layers;
}

}  // namespace mayfly::proxy
