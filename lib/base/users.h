// Who a task runs as.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly {

struct User {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  std::string home = "/root";
};

// Resolves USER[:GROUP], each a name or a number, against the text of /etc/passwd and /etc/group
// as Docker does. Empty means root.
Result<User> resolve_user(std::string_view wanted, std::string_view passwd, std::string_view group);

// The name that the text of /etc/passwd or /etc/group has for a number; or else the number.
std::string name_of_id(std::string_view file, uid_t id);

}  // namespace mayfly
