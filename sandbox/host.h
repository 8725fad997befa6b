// What this machine offers a sandbox: KVM, cgroups, the installed files and the state folders.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/locations.h"

namespace mayfly {

inline const std::string cgroup_mount = "/sys/fs/cgroup";

// Set by whoever started this process alone in a cgroup that is delegated to it.
inline const std::string delegated_variable = "MAYFLY_CGROUP_DELEGATED";

Result<> check_kvm();

// The cgroup, relative to cgroup_mount, in which sandboxes get theirs. In a delegated cgroup this
// moves the caller into a leaf, since cgroup v2 lets no inner node hold processes.
Result<std::string> find_cgroup_parent();

// The words to put before a command so that it starts in a delegated cgroup; empty if systemd has none.
std::optional<std::vector<std::string>> delegation_command();

struct Host {
  // Fails where KVM is unusable. Sweeps up after owners that died.
  static Result<Host> open();

  Install install;
  Home home;
  Result<std::string> cgroup_parent;
  bool limits_cpu = false;  // whether that cgroup has the cpu controller too
};

}  // namespace mayfly
