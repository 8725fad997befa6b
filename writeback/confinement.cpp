#include "writeback/confinement.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/confine/privileges.h"
#include "lib/confine/syscall_filter.h"

namespace mayfly::writeback {
namespace {

using namespace confine;

// Where git, and the libraries that it loads, may be.
constexpr const char* program_folders[] = {
    "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/local/lib", "/usr/local/libexec",
    "/bin",     "/lib",     "/lib64",     "/nix/store",   "/gnu/store"};

constexpr int allowed_calls[] = {
    // Looking at files.
    SYS_access, SYS_faccessat, SYS_faccessat2, SYS_fstatfs, SYS_getcwd, SYS_getdents64, SYS_lstat,
    SYS_newfstatat, SYS_readlink, SYS_readlinkat, SYS_stat, SYS_statfs, SYS_statx,
    // Changing them.
    SYS_fchownat, SYS_fdatasync, SYS_fsync, SYS_ftruncate, SYS_link, SYS_linkat, SYS_mkdir, SYS_mkdirat,
    SYS_openat2, SYS_pwrite64, SYS_pwritev, SYS_rename, SYS_renameat, SYS_renameat2, SYS_rmdir, SYS_sendfile,
    SYS_symlink, SYS_symlinkat, SYS_sync_file_range, SYS_umask, SYS_unlink, SYS_unlinkat, SYS_utime,
    SYS_utimensat, SYS_flistxattr, SYS_fgetxattr, SYS_fsetxattr, SYS_fremovexattr,
    // Talking to the owner. No call makes a socket.
    SYS_sendmsg,
    // Running git, and what it needs to start.
    SYS_arch_prctl, SYS_chdir, SYS_clock_nanosleep, SYS_close_range, SYS_dup, SYS_dup2, SYS_dup3, SYS_execve,
    SYS_fchdir, SYS_getrlimit, SYS_kill, SYS_memfd_create, SYS_open, SYS_openat, SYS_pidfd_open, SYS_pipe,
    SYS_pipe2, SYS_sched_getaffinity, SYS_set_tid_address, SYS_sigaltstack, SYS_sysinfo, SYS_uname, SYS_vfork,
    SYS_wait4};

constexpr unsigned long new_namespaces =
    CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUSER | CLONE_NEWUTS;

void allow_git(Reach& reach) {
  for (const char* folder : program_folders) reach.allow(folder, Access::execute);
  reach.allow("/etc/ld.so.cache", Access::read);
  reach.allow("/dev/urandom", Access::read);
  reach.allow("/dev/null", Access::write);
  const auto git = real_path(find_program("git").value_or(""));
  if (!git) return;
  reach.allow(*git, Access::execute);
  // A git that is installed elsewhere needs its libraries and helpers too. The rest of its prefix stays
  // closed, since that may be a home folder.
  for (const char* folder : {"/lib", "/libexec"})
    reach.allow(parent_path(parent_path(*git)) + folder, Access::execute);
}

Result<> restrict_system_calls() {
  SyscallFilter filter;
  filter.allow_all(allowed_calls);
  filter.allow(SYS_clone, {masked(0, new_namespaces, 0)});
  // It may read its own limits, and set none.
  filter.allow(SYS_prlimit64, {is(0, 0), is(2, 0)});
  for (const int command : {F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL})
    filter.allow(SYS_fcntl, {is(1, command)});
  // A read lease tells whether a file is open for writing.
  filter.allow(SYS_fcntl, {is(1, F_SETSIG), is(2, SIGURG)});
  for (const int lease : {F_RDLCK, F_UNLCK}) filter.allow(SYS_fcntl, {is(1, F_SETLEASE), is(2, lease)});
  // Landlock does not govern modes, so no file anywhere may be made setuid.
  filter.allow(SYS_chmod, {masked(1, S_ISUID, 0)});
  filter.allow(SYS_fchmod, {masked(1, S_ISUID, 0)});
  filter.allow(SYS_fchmodat, {masked(2, S_ISUID, 0)});
  return filter.load();
}

}  // namespace

Result<Reach> confine_to(int source, Access source_access, const std::vector<std::string>& folders,
                         std::uint64_t max_memory) {
  Reach reach;
  TRY(limit_allocations(max_memory));
  TRY(hide_memory());
  // Root keeps what it takes to change other users' files in the source, and to give them back.
  TRY(keep_only_capabilities({CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID}));
  if (landlock_version() >= landlock_with_renames) {
    if (source >= 0) TRY(reach.allow(source, source_access));
    for (const auto& folder : folders) TRY(reach.allow(TRY(open_file(folder, O_PATH)).get(), Access::write));
    allow_git(reach);
    TRY(reach.enforce());
  }
  TRY(restrict_system_calls());
  return reach;
}

}  // namespace mayfly::writeback
