// Where sandboxes' cgroups go, and how much memory the caller's own cgroup has left. They always lie inside
// the caller's unit or container, so its limits hold for them too and stopping it stops them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly {

inline const std::string cgroup_mount = "/sys/fs/cgroup";

// Set by whoever started this process in a cgroup that is delegated to it.
inline const std::string delegated_variable = "MAYFLY_CGROUP_DELEGATED";

// The cgroup, relative to cgroup_mount, in which sandboxes get theirs. If that is the caller's own, this
// moves its processes into a leaf named "owner", since cgroup v2 lets no inner node hold any.
Result<std::string> find_cgroup_parent();

bool hands_down(const std::string& cgroup, std::string_view controller);

// The words to put before a command so that it starts in a delegated cgroup. Empty if systemd has none to
// give, or if the command would leave a limit behind.
std::optional<std::vector<std::string>> delegation_command();

// What the caller could still use before a cgroup that it is in reaches its limit; UINT64_MAX if none has
// one.
std::uint64_t cgroup_memory_left();

}  // namespace mayfly
