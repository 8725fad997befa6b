#include "vmm/seccomp.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "tests/unit/checks.h"
#include "vmm/syscalls.h"

namespace mayfly::vmm {
namespace {

constexpr unsigned kinds[] = {api_thread, vcpu_thread, io_thread, disk_thread, console_thread};
constexpr long mark = 0x6d61726b;

// A second filter, which makes a marked call fail before it does anything. A kill outranks that.
void defuse_marked_calls() {
  sock_filter program[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[5])),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, mark, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog filter{std::size(program), program};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
      ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) < 0)
    ::_exit(1);
}

// The wait status of a child that does this under the filter.
int status_after(unsigned kind, const auto& attempt) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::prctl(PR_SET_DUMPABLE, 0);
    defuse_marked_calls();
    ::syscall(SYS_exit_group, narrow_filter(kind) && attempt() ? 0 : 1, 0, 0, 0, 0, 0);
  }
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  return status;
}

bool kills(unsigned kind, long number, std::array<long, 3> arguments = {}) {
  const int status = status_after(kind, [&] {
    return ::syscall(number, arguments[0], arguments[1], arguments[2], 0, 0, mark) < 0 && errno == EDOM;
  });
  REQUIRE((status == 0 || status == SIGSYS));
  return status == SIGSYS;
}

TEST_CASE("each kind of thread is killed for every call that is not listed for it") {
  constexpr long uretprobe = 335, uprobe = 336;  // the kernel keeps these from filters
  for (long number = 0; number < 480; ++number) {
    const auto* call = std::ranges::find(running_syscalls, number, &Syscall::number);
    const bool is_listed = call != std::end(running_syscalls);
    if (number == uretprobe || number == uprobe || (is_listed && !call->rules.empty())) continue;
    CAPTURE(number);
    for (const unsigned kind : kinds)
      CHECK(kills(kind, number) == !(is_listed && (call->threads & kind) != 0));
  }
}

TEST_CASE("an ioctl passes only on its own thread, and none of start-up's passes") {
  for (const unsigned kind : kinds) {
    for (const ArgumentRule& rule : running_ioctls)
      CHECK(kills(kind, SYS_ioctl, {0, rule.value}) == ((rule.threads & kind) == 0));
    for (const ArgumentRule& rule : startup_ioctls) CHECK(kills(kind, SYS_ioctl, {0, rule.value}));
    CHECK(kills(kind, SYS_ioctl, {0, TIOCSTI}));
  }
}

TEST_CASE("arguments are checked") {
  for (const unsigned kind : kinds) {
    CHECK(kills(kind, SYS_socket, {AF_UNIX}) == (kind != io_thread));
    for (const long family : {AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_VSOCK})
      CHECK(kills(kind, SYS_socket, {family}));
    CHECK(!kills(kind, SYS_mmap, {0, 4096, PROT_READ | PROT_WRITE}));
    CHECK(kills(kind, SYS_mmap, {0, 4096, PROT_READ | PROT_EXEC}));
    CHECK(kills(kind, SYS_tgkill, {0, 0, kick_signal}) == (kind != api_thread));
    CHECK(kills(kind, SYS_tgkill, {0, 0, SIGKILL}));
    CHECK(kills(kind, SYS_fcntl, {0, F_GETFL}) == (kind != api_thread));
    CHECK(kills(kind, SYS_fcntl, {0, F_SETOWN}));
  }
}

TEST_CASE("the x32 and i386 ABIs kill") {
  CHECK(kills(io_thread, 0x40000000 | SYS_write));
  // 20 is i386's getpid and x86-64's writev. A kernel without that ABI faults.
  const int status = status_after(io_thread, [] {
    long number = SYS_writev;
    asm volatile("int $0x80" : "+a"(number) : : "memory");
    return true;
  });
  CHECK((status == SIGSYS || status == SIGSEGV));
}

}  // namespace
}  // namespace mayfly::vmm
