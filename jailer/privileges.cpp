#include "jailer/privileges.h"

#include <cap-ng.h>
#include <grp.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "lib/base/files.h"
#include "lib/base/user_namespaces.h"

namespace mayfly::jailer {
namespace {

constexpr rlim_t default_open_files = 2048;

Result<> join_user_namespace(int user_namespace) {
  TRY(check(::setns(user_namespace, CLONE_NEWUSER), "cannot join the user namespace"));
  return {};
}

Result<> create_user_namespace() {
  const uid_t uid = ::geteuid();
  const gid_t gid = ::getegid();
  TRY(check(::unshare(CLONE_NEWUSER), "cannot create a user namespace (see `mayfly doctor`)"));
  TRY(write_file("/proc/self/setgroups", "deny"));
  TRY(write_file("/proc/self/uid_map", fmt::format("{0} {0} 1", uid)));
  return write_file("/proc/self/gid_map", fmt::format("{0} {0} 1", gid));
}

Result<> set_limit(__rlimit_resource resource, rlim_t value, std::string_view name) {
  const rlimit limit{value, value};
  TRY(check(::setrlimit(resource, &limit), "cannot set the {} limit to {}", name, value));
  return {};
}

// Keeps the capabilities, because emptying the bounding set takes one.
Result<> change_ids(const Identity& identity) {
  TRY(check(::prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "cannot keep capabilities"));
  TRY(check(::setgroups(0, nullptr), "cannot drop the supplementary groups"));
  TRY(check(::setresgid(identity.gid, identity.gid, identity.gid), "cannot become gid {}", identity.gid));
  TRY(check(::setresuid(identity.uid, identity.uid, identity.uid), "cannot become uid {}", identity.uid));
  return {};
}

Result<> empty_capability_sets() {
  // A user namespace may call the user root, to whom exec would otherwise grant capabilities.
  TRY(check(::prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED), "cannot disown root"));
  capng_clear(CAPNG_SELECT_ALL);
  if (capng_apply(CAPNG_SELECT_ALL) != 0) return fail_errno("cannot drop capabilities");
  // libcap-ng passes over the bounding set in silence if it believes that it may not change it.
  if (::prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN) != 0) return fail("cannot empty the capability bounding set");
  return {};
}

}  // namespace

Result<Identity> choose_identity(const Options& options, uid_t caller_uid, gid_t caller_gid, pid_t pid) {
  if (caller_uid == 0) {
    const uid_t unique = auto_id_base + pid;
    const Identity identity{options.uid.value_or(unique), options.gid.value_or(unique), true};
    if (identity.uid == 0 || identity.gid == 0) return fail("a jail's --uid and --gid must not be root's");
    return identity;
  }
  if (options.uid.value_or(caller_uid) != caller_uid || options.gid.value_or(caller_gid) != caller_gid) {
    return fail("only root can choose another user: pass --uid auto --gid auto");
  }
  return Identity{caller_uid, caller_gid, false};
}

Result<> borrow_privileges(int user_namespace) {
  if (user_namespace >= 0) return join_user_namespace(user_namespace);
  const auto created = create_user_namespace();
  if (!created) return with_hint(Failure(created.error()), how_to_allow_namespaces());
  return {};
}

Result<> limit_resources(const Options& options) {
  rlimit files{};
  TRY(check(::getrlimit(RLIMIT_NOFILE, &files), "cannot read the no-file limit"));
  const rlim_t open_files = options.max_open_files.value_or(std::min(files.rlim_max, default_open_files));
  TRY(set_limit(RLIMIT_NOFILE, open_files, "no-file"));
  if (options.max_file_size) TRY(set_limit(RLIMIT_FSIZE, *options.max_file_size, "fsize"));
  return set_limit(RLIMIT_CORE, 0, "core");
}

Result<> drop_privileges(const Identity& identity, int user_namespace) {
  if (identity.from_root) {
    TRY(change_ids(identity));
    if (user_namespace >= 0) TRY(join_user_namespace(user_namespace));
  }
  TRY(empty_capability_sets());
  TRY(check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "cannot set no_new_privs"));
  return {};
}

}  // namespace mayfly::jailer
