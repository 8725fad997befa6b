#include "proxy/confinement.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <linux/netlink.h>
#include <malloc.h>
#include <pthread.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "base/files.h"
#include "base/owned.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::proxy {
namespace {

constexpr uid_t nobody = 65534;
constexpr rlim_t max_memory = 512 * MiB;

// What getaddrinfo() reads: its settings, and the libraries that they name.
constexpr const char* system_paths[] = {"/etc", "/usr", "/lib", "/lib64", "/etc/hosts", "/etc/resolv.conf"};

constexpr int allowed_calls[] = {
    // Sockets and the event loop.
    SYS_accept4, SYS_bind, SYS_close, SYS_connect, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait,
    SYS_eventfd2, SYS_getsockname, SYS_getsockopt, SYS_poll, SYS_read, SYS_recvfrom, SYS_recvmsg,
    SYS_sendmmsg, SYS_sendmsg, SYS_sendto, SYS_setsockopt, SYS_shutdown, SYS_timerfd_create,
    SYS_timerfd_settime, SYS_write, SYS_writev,
    // Memory, threads and time.
    SYS_brk, SYS_clock_gettime, SYS_exit, SYS_exit_group, SYS_futex, SYS_getpid, SYS_getrandom, SYS_gettid,
    SYS_gettimeofday, SYS_madvise, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_restart_syscall,
    SYS_rseq, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_set_robust_list, SYS_time,
    // Reading the resolver's files and the trusted roots.
    SYS_getdents64, SYS_getegid, SYS_geteuid, SYS_getgid, SYS_getuid, SYS_fstat, SYS_lseek, SYS_newfstatat,
    SYS_pread64, SYS_uname};

// No name service tries these, so whoever does has taken the proxy over.
constexpr int fatal_calls[] = {
    SYS_execve, SYS_execveat,          SYS_fork,    SYS_vfork, SYS_ptrace,
    SYS_mount,  SYS_process_vm_writev, SYS_unshare, SYS_setns, SYS_process_vm_readv};

Result<> bound_memory() {
  // Otherwise each piece of a download takes its pages from the kernel anew.
  ::mallopt(M_MMAP_THRESHOLD, MiB);
  ::mallopt(M_TRIM_THRESHOLD, 2 * MiB);
  // The limit counts each thread's stack and arena in full.
  ::mallopt(M_ARENA_MAX, 1);
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, MiB);
  ::pthread_setattr_default_np(&attributes);
  ::pthread_attr_destroy(&attributes);

  rlimit limit{};
  TRY(check(::getrlimit(RLIMIT_AS, &limit), "cannot read the memory limit"));
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, max_memory);
  TRY(check(::setrlimit(RLIMIT_AS, &limit), "cannot limit memory"));
  return {};
}

// True of root in a user namespace that an ordinary user made: it has no other user to become.
bool is_only_user() {
  const auto map = read_file("/proc/self/uid_map");
  return map && split_lines(*map).size() == 1 && trim(*map).ends_with(" 1");
}

Result<bool> leave_root() {
  if (::geteuid() != 0 || is_only_user()) return false;
  TRY(check(::setgroups(0, nullptr), "cannot drop groups"));
  TRY(check(::setresgid(nobody, nobody, nobody), "cannot change to group {}", nobody));
  TRY(check(::setresuid(nobody, nobody, nobody), "cannot change to user {}", nobody));
  return true;
}

Result<> drop_capabilities() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  TRY(check(::syscall(SYS_capset, &header, none.data()), "cannot drop capabilities"));
  TRY(check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "cannot set no_new_privs"));
  return {};
}

Result<> allow_reading(const Fd& ruleset, const std::string& path) {
  const auto file = open_file(path, O_PATH);
  struct stat status {};
  if (!file || ::fstat(file->get(), &status) != 0) return {};
  const landlock_path_beneath_attr rule{
      .allowed_access =
          LANDLOCK_ACCESS_FS_READ_FILE | (S_ISDIR(status.st_mode) ? LANDLOCK_ACCESS_FS_READ_DIR : 0),
      .parent_fd = file->get()};
  TRY(check(::syscall(SYS_landlock_add_rule, ruleset.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
            "cannot allow reading {}", path));
  return {};
}

// False if the kernel has no Landlock. The seccomp filter forbids writing either way.
Result<bool> restrict_files(std::vector<std::string> readable) {
  const landlock_ruleset_attr everything{.handled_access_fs = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1};
  const auto ruleset =
      own(::syscall(SYS_landlock_create_ruleset, &everything, sizeof everything, 0), "cannot use Landlock");
  if (!ruleset) {
    const int code = ruleset.error().errnum;
    if (code == ENOSYS || code == EOPNOTSUPP || code == EPERM) return false;
    return Failure(ruleset.error());
  }
  readable.insert(readable.end(), std::begin(system_paths), std::end(system_paths));
  // A resolver that keeps the file under /run replaces it when the network changes.
  if (const auto target = real_path("/etc/resolv.conf");
      target && parent_path(*target).starts_with("/run/")) {
    readable.push_back(parent_path(*target));
  }
  for (const auto& path : readable) TRY(allow_reading(*ruleset, path));
  TRY(check(::syscall(SYS_landlock_restrict_self, ruleset->get(), 0), "cannot restrict files"));
  return true;
}

// Other calls fail with ENOSYS rather than kill, because the host chooses the name services, and
// glibc then moves on to the next. With no Unix socket, Mayfly's own and the user's are out of reach.
Result<> restrict_system_calls() {
  const Owned<void, seccomp_release> filter(::seccomp_init(SCMP_ACT_ERRNO(ENOSYS)));
  if (!filter) return fail("cannot create a seccomp filter");
  int status = ::seccomp_attr_set(filter.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
  const auto add = [&](std::uint32_t action, int call, std::initializer_list<scmp_arg_cmp> tests = {}) {
    if (status != 0) return;
    status = ::seccomp_rule_add_array(filter.get(), action, call, static_cast<unsigned>(tests.size()),
                                      tests.begin());
  };
  const auto is = [](unsigned argument, scmp_datum_t value) {
    return scmp_arg_cmp{argument, SCMP_CMP_EQ, value};
  };
  const auto masked = [](unsigned argument, scmp_datum_t mask, scmp_datum_t value) {
    return scmp_arg_cmp{argument, SCMP_CMP_MASKED_EQ, mask, value};
  };

  for (const int call : allowed_calls) add(SCMP_ACT_ALLOW, call);
  for (const int call : fatal_calls) add(SCMP_ACT_KILL_PROCESS, call);
  for (const int family : {AF_INET, AF_INET6}) add(SCMP_ACT_ALLOW, SYS_socket, {is(0, family)});
  add(SCMP_ACT_ALLOW, SYS_socket, {is(0, AF_NETLINK), is(2, NETLINK_ROUTE)});
  for (const int request : {FIONBIO, FIONREAD, TIOCOUTQ}) add(SCMP_ACT_ALLOW, SYS_ioctl, {is(1, request)});
  for (const int command : {F_GETFD, F_SETFD, F_GETFL}) add(SCMP_ACT_ALLOW, SYS_fcntl, {is(1, command)});
  add(SCMP_ACT_ALLOW, SYS_openat, {masked(2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)});
  add(SCMP_ACT_ALLOW, SYS_clone, {masked(0, CLONE_THREAD | CLONE_NEWNET | CLONE_NEWNS, CLONE_THREAD)});
  add(SCMP_ACT_ALLOW, SYS_tgkill, {is(0, ::getpid())});  // abort()

  if (status == 0) status = ::seccomp_load(filter.get());
  if (status != 0) return fail("cannot load the seccomp filter: {}", errno_text(-status));
  return {};
}

}  // namespace

Result<> hide_memory() {
  const rlimit none{};
  TRY(check(::setrlimit(RLIMIT_CORE, &none), "cannot turn off core dumps"));
  TRY(check(::prctl(PR_SET_DUMPABLE, 0), "cannot turn off core dumps"));
  return {};
}

Result<std::size_t> allow_descriptors(std::size_t wanted) {
  rlimit limit{};
  TRY(check(::getrlimit(RLIMIT_NOFILE, &limit), "cannot read the descriptor limit"));
  limit.rlim_cur = limit.rlim_max = std::min<rlim_t>(limit.rlim_max, wanted);
  TRY(check(::setrlimit(RLIMIT_NOFILE, &limit), "cannot set the descriptor limit"));
  return limit.rlim_cur;
}

Result<std::vector<std::string>> confine(const std::vector<std::string>& readable) {
  std::vector<std::string> layers{"memory_limit", "no_capabilities", "seccomp"};
  TRY(bound_memory());
  if (TRY(leave_root())) layers.emplace_back("uid");
  TRY(hide_memory());  // a change of user resets it
  TRY(drop_capabilities());
  if (TRY(restrict_files(readable))) layers.emplace_back("landlock");
  TRY(restrict_system_calls());
  return layers;
}

}  // namespace mayfly::proxy
