// Who the jailed program is, and giving up everything else.
#pragma once

#include <sys/types.h>

#include "jailer/options.h"
#include "lib/base/result.h"

namespace mayfly::jailer {

struct Identity {
  uid_t uid;
  gid_t gid;
  bool from_root;  // otherwise these are the caller's ids, and a user namespace lends the privileges
};

// "auto" adds the program's pid to this. It is above shadow's subordinate ids and systemd's container range.
inline constexpr uid_t auto_id_base = 0x7000'0000;

// `pid` is the program's, on the host: no two live jails have the same.
Result<Identity> choose_identity(const Options& options, uid_t caller_uid, gid_t caller_gid, pid_t pid);

// Gives an ordinary user the right to build a jail: joins `user_namespace`, or makes one if it is -1.
Result<> borrow_privileges(int user_namespace);

Result<> limit_resources(const Options& options);

// Leaves the process with no capabilities. A root caller changes its ids first and only then joins
// `user_namespace` (unless that is -1), because inside the namespace it could not change them.
Result<> drop_privileges(const Identity& identity, int user_namespace);

}  // namespace mayfly::jailer
