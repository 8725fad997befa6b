#include "lib/confine/syscall_filter.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace mayfly::confine {
namespace {

constexpr int basic_calls[] = {
    // Memory.
    SYS_brk, SYS_madvise, SYS_mprotect, SYS_mremap, SYS_munmap,
    // Time, locks and signal handlers.
    SYS_clock_gettime, SYS_futex, SYS_gettimeofday, SYS_restart_syscall, SYS_rt_sigaction, SYS_rt_sigprocmask,
    SYS_rt_sigreturn, SYS_time,
    // The process itself.
    SYS_exit, SYS_exit_group, SYS_getegid, SYS_geteuid, SYS_getgid, SYS_getpid, SYS_getrandom, SYS_gettid,
    SYS_getuid, SYS_rseq, SYS_set_robust_list,
    // The descriptors that it has.
    SYS_close, SYS_fstat, SYS_lseek, SYS_poll, SYS_pread64, SYS_read, SYS_write, SYS_writev};

// Whoever tries one of these has taken the process over.
constexpr int fatal_calls[] = {SYS_mount, SYS_process_vm_readv, SYS_process_vm_writev, SYS_ptrace,
                               SYS_setns, SYS_unshare};

}  // namespace

SyscallFilter::SyscallFilter() : filter_(::seccomp_init(SCMP_ACT_ERRNO(ENOSYS))) {
  status_ =
      filter_ ? ::seccomp_attr_set(filter_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) : -ENOMEM;
  allow_all(basic_calls);
  for (const int call : fatal_calls) add(SCMP_ACT_KILL_PROCESS, call);
  // RLIMIT_DATA counts neither shared memory nor stacks, so anonymous mappings of those kinds are refused:
  // they would be a way round the memory limit.
  allow(SYS_mmap, {masked(3, MAP_SHARED | MAP_GROWSDOWN, 0)});
  allow(SYS_mmap, {masked(3, MAP_ANONYMOUS, 0)});
  allow(SYS_tgkill, {is(0, ::getpid())});  // abort()
}

void SyscallFilter::add(std::uint32_t action, int call, std::initializer_list<scmp_arg_cmp> tests) {
  if (status_ != 0) return;
  status_ = ::seccomp_rule_add_array(filter_.get(), action, call, static_cast<unsigned>(tests.size()),
                                     tests.begin());
}

void SyscallFilter::allow(int call, std::initializer_list<scmp_arg_cmp> tests) {
  add(SCMP_ACT_ALLOW, call, tests);
}

void SyscallFilter::allow_all(std::span<const int> calls) {
  for (const int call : calls) allow(call);
}

// Only clone is allowed, because a filter cannot read clone3's flags. Given ENOSYS, glibc falls back on
// clone.
void SyscallFilter::allow_threads() {
  allow(SYS_clone, {masked(0, CLONE_THREAD | CLONE_NEWNET | CLONE_NEWNS, CLONE_THREAD)});
}

void SyscallFilter::forbid_programs() {
  for (const int call : {SYS_execve, SYS_execveat, SYS_fork, SYS_vfork}) add(SCMP_ACT_KILL_PROCESS, call);
}

Result<> SyscallFilter::load() {
  if (status_ == 0) status_ = ::seccomp_load(filter_.get());
  if (status_ != 0) return fail("cannot load the seccomp filter: {}", errno_text(-status_));
  return {};
}

}  // namespace mayfly::confine
