// Every system call that the VMM makes, with the reason for it. The VMM builds its per-thread
// filters from running_syscalls; the jailer's outer filter allows what either list allows.
#pragma once

#include <fcntl.h>
#include <linux/if_tun.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdint>
#include <iterator>
#include <span>

#include "vmm/kvm_uapi.h"

namespace mayfly::vmm {

// The kinds of thread, as bits.
inline constexpr unsigned api_thread = 1;       // the main thread: requests, snapshots and exit
inline constexpr unsigned vcpu_thread = 2;      // guest code and register accesses
inline constexpr unsigned io_thread = 4;        // vsock, net, rng and the balloon
inline constexpr unsigned disk_thread = 8;      // block
inline constexpr unsigned console_thread = 16;  // standard input and output
inline constexpr unsigned any_thread = 31;

// Interrupts KVM_RUN.
inline constexpr int kick_signal = SIGUSR1;

// Holds when (arguments[index] & mask) == value. Only an argument's low 32 bits are compared.
struct ArgumentRule {
  unsigned index;
  std::uint32_t mask;
  std::uint32_t value;
  unsigned threads = any_thread;
};

struct Syscall {
  int number;
  const char* name;
  const char* reason;
  unsigned threads = any_thread;
  std::span<const ArgumentRule> rules = {};  // one of them must hold, if there are any
};

constexpr ArgumentRule equals(unsigned index, unsigned long value, unsigned threads = any_thread) {
  return {index, UINT32_MAX, static_cast<std::uint32_t>(value), threads};
}

inline constexpr ArgumentRule running_ioctls[] = {
    equals(1, KVM_RUN, vcpu_thread),
    // Pausing, and saving a snapshot.
    equals(1, KVM_KVMCLOCK_CTRL, api_thread),
    equals(1, KVM_GET_MP_STATE, api_thread),
    equals(1, KVM_GET_REGS, api_thread),
    equals(1, KVM_GET_SREGS, api_thread),
    equals(1, KVM_GET_XSAVE, api_thread),
    equals(1, KVM_GET_XSAVE2, api_thread),
    equals(1, KVM_GET_XCRS, api_thread),
    equals(1, KVM_GET_DEBUGREGS, api_thread),
    equals(1, KVM_GET_LAPIC, api_thread),
    equals(1, KVM_GET_TSC_KHZ, api_thread),
    equals(1, KVM_GET_MSR_INDEX_LIST, api_thread),
    equals(1, KVM_GET_MSRS, api_thread),
    equals(1, KVM_GET_VCPU_EVENTS, api_thread),
    equals(1, KVM_GET_IRQCHIP, api_thread),
    equals(1, KVM_GET_CLOCK, api_thread),
    // Starting the log of dirty pages, and reading it.
    equals(1, KVM_SET_USER_MEMORY_REGION, api_thread),
    equals(1, KVM_GET_DIRTY_LOG, api_thread),
    // Filling a drive.
    equals(1, KVM_IOEVENTFD, api_thread),
    equals(1, BLKGETSIZE64, api_thread),
    // Plugging a tap in, and making its offloads follow the guest's driver.
    equals(1, TUNSETIFF, api_thread),
    equals(1, TUNGETIFF, api_thread),
    equals(1, TUNSETVNETHDRSZ, api_thread),
    equals(1, TUNSETOFFLOAD, io_thread),
    // Giving the terminal back.
    equals(1, TCSETS, api_thread),
};
inline constexpr ArgumentRule never_executable[] = {{2, PROT_EXEC, 0}};
inline constexpr ArgumentRule unix_sockets_only[] = {equals(0, AF_UNIX)};
inline constexpr ArgumentRule kick_only[] = {equals(2, kick_signal)};
inline constexpr ArgumentRule punch_hole_only[] = {equals(1, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)};
inline constexpr ArgumentRule drop_pages_only[] = {equals(2, MADV_DONTNEED)};
inline constexpr ArgumentRule status_flags_only[] = {equals(1, F_GETFL), equals(1, F_SETFL)};

// The only calls allowed once the guest runs, and so all that a guest which takes over the VMM can use.
inline constexpr Syscall running_syscalls[] = {
    {SYS_ioctl, "ioctl", "run and save vCPUs; set up taps", api_thread | vcpu_thread | io_thread,
     running_ioctls},
    {SYS_futex, "futex", "locks, and parking for a pause"},
    {SYS_write, "write", "raise interrupts and wake threads; console, log and errors"},
    {SYS_read, "read", "the tap and the console", io_thread | console_thread},
    {SYS_epoll_wait, "epoll_wait", "wait for work", any_thread & ~vcpu_thread},
    {SYS_epoll_ctl, "epoll_ctl", "choose what to wait for", api_thread | io_thread | console_thread},
    {SYS_preadv, "preadv", "read a drive into guest memory; lists of ranges", api_thread | disk_thread},
    {SYS_pwritev, "pwritev", "write a drive from guest memory; write a snapshot", api_thread | disk_thread},
    {SYS_fallocate, "fallocate", "give back what a guest discards", disk_thread, punch_hole_only},
    {SYS_madvise, "madvise", "give back the pages that a guest reports", vcpu_thread | io_thread,
     drop_pages_only},
    {SYS_fdatasync, "fdatasync", "flush drives and snapshots", api_thread | disk_thread},
    {SYS_writev, "writev", "send a frame to the tap", io_thread},
    {SYS_accept4, "accept4", "API and vsock clients", api_thread | io_thread},
    {SYS_recvmsg, "recvmsg", "API requests with their descriptors; vsock data", api_thread | io_thread},
    {SYS_sendmsg, "sendmsg", "API replies; vsock data", api_thread | io_thread},
    {SYS_shutdown, "shutdown", "pass a half-close on", api_thread | io_thread},
    {SYS_socket, "socket", "a vsock connection that the guest opens", io_thread, unix_sockets_only},
    {SYS_connect, "connect", "a vsock connection that the guest opens", io_thread},
    {SYS_close, "close", "ended connections and replaced backings", api_thread | io_thread},
    {SYS_getrandom, "getrandom", "virtio-rng; a snapshot's stamp and draft names", api_thread | io_thread},
    {SYS_openat, "openat", "drives, taps and snapshots given by name", api_thread},
    {SYS_fstat, "fstat", "a file's kind and size", api_thread},
    {SYS_fcntl, "fcntl", "a passed descriptor's access mode and O_NONBLOCK", api_thread, status_flags_only},
    {SYS_ftruncate, "ftruncate", "give a sparse memory file its size", api_thread},
    {SYS_rename, "rename", "publish a snapshot atomically", api_thread},
    {SYS_unlink, "unlink", "remove a failed snapshot's drafts", api_thread},
    {SYS_tgkill, "tgkill", "interrupt a vCPU for a pause", api_thread, kick_only},
    {SYS_rt_sigreturn, "rt_sigreturn", "return from that interruption"},
    {SYS_poll, "poll", "wait on a non-blocking stdout or stderr", api_thread | console_thread},
    {SYS_clock_gettime, "clock_gettime", "deadlines, rate limits and log times, where the vDSO cannot",
     api_thread | io_thread | disk_thread},
    {SYS_restart_syscall, "restart_syscall", "the kernel resumes a wait after SIGSTOP or a freeze"},
    {SYS_brk, "brk", "the allocator"},
    {SYS_mmap, "mmap", "the allocator; a drive's read marks", any_thread, never_executable},
    {SYS_munmap, "munmap", "the same"},
    {SYS_exit_group, "exit_group", "end the process"},
};
static_assert(std::size(running_syscalls) <= 35);

inline constexpr ArgumentRule startup_ioctls[] = {
    equals(1, KVM_GET_API_VERSION),
    equals(1, KVM_CHECK_EXTENSION),
    equals(1, KVM_GET_SUPPORTED_CPUID),
    equals(1, KVM_GET_VCPU_MMAP_SIZE),
    equals(1, KVM_CREATE_VM),
    equals(1, KVM_ENABLE_CAP),
    equals(1, KVM_SET_TSS_ADDR),
    equals(1, KVM_CREATE_IRQCHIP),
    equals(1, KVM_SET_IRQCHIP),
    equals(1, KVM_SET_CLOCK),
    equals(1, KVM_IRQFD),
    equals(1, KVM_CREATE_VCPU),
    equals(1, KVM_SET_CPUID2),
    equals(1, KVM_SET_TSC_KHZ),
    equals(1, KVM_SET_MP_STATE),
    equals(1, KVM_SET_REGS),
    equals(1, KVM_SET_SREGS),
    equals(1, KVM_SET_XSAVE),
    equals(1, KVM_SET_XCRS),
    equals(1, KVM_SET_DEBUGREGS),
    equals(1, KVM_SET_LAPIC),
    equals(1, KVM_SET_MSRS),
    equals(1, KVM_SET_VCPU_EVENTS),
    equals(1, KVM_PRE_FAULT_MEMORY),
    equals(1, TCGETS),
};
inline constexpr ArgumentRule threads_only[] = {{0, CLONE_THREAD, CLONE_THREAD}};
inline constexpr ArgumentRule startup_prctls[] = {equals(0, PR_SET_NAME), equals(0, PR_SET_NO_NEW_PRIVS)};
inline constexpr ArgumentRule startup_fcntls[] = {equals(1, F_DUPFD_CLOEXEC)};

// Needed as well until the threads narrow their filters. A call that is in both lists gains the
// rules here. No filter can read clone3's flags: answer it with ENOSYS, and glibc uses clone.
inline constexpr Syscall startup_syscalls[] = {
    {SYS_arch_prctl, "arch_prctl", "glibc sets up thread-local storage"},
    {SYS_set_tid_address, "set_tid_address", "glibc starts"},
    {SYS_set_robust_list, "set_robust_list", "glibc starts a thread"},
    {SYS_rseq, "rseq", "glibc starts a thread"},
    {SYS_prlimit64, "prlimit64", "glibc reads the stack limit"},
    {SYS_readlink, "readlink", "static glibc looks for its own path"},
    {SYS_readlinkat, "readlinkat", "the same, from glibc 2.37 on"},
    {SYS_uname, "uname", "glibc before 2.36 checks the kernel's version"},
    {SYS_mprotect, "mprotect", "read-only relocations and stack guards", any_thread, never_executable},
    {SYS_madvise, "madvise", "guest memory: huge pages, prefetching, and no core dump"},
    {SYS_rt_sigaction, "rt_sigaction", "handle the kick and the signals that end the process"},
    {SYS_rt_sigprocmask, "rt_sigprocmask", "keep those signals to the main thread"},
    {SYS_clone, "clone", "start threads", any_thread, threads_only},
    {SYS_getpid, "getpid", "address the kick"},
    {SYS_gettid, "gettid", "address the kick"},
    {SYS_prctl, "prctl", "name threads; no_new_privs", any_thread, startup_prctls},
    {SYS_seccomp, "seccomp", "narrow each thread's filter"},
    {SYS_eventfd2, "eventfd2", "queue notifications and interrupts"},
    {SYS_epoll_create1, "epoll_create1", "each thread's event loop"},
    {SYS_bind, "bind", "the API and vsock sockets"},
    {SYS_listen, "listen", "the API and vsock sockets"},
    {SYS_getsockopt, "getsockopt", "check that a passed socket listens"},
    {SYS_lseek, "lseek", "find the holes in a memory file"},
    {SYS_fcntl, "fcntl", "copy descriptors", any_thread, startup_fcntls},
    {SYS_ioctl, "ioctl", "build or restore the VM; read the terminal's mode", any_thread, startup_ioctls},
};

}  // namespace mayfly::vmm
