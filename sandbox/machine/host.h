// What this machine offers a sandbox: KVM, cgroups, the installed files and the state folders.
#pragma once

#include <string>

#include "lib/base/locations.h"
#include "sandbox/machine/cgroups.h"

namespace mayfly {

Result<> check_kvm();

struct Host {
  // Fails where KVM is unusable. Sweeps up after owners that died.
  static Result<Host> open();

  Install install;
  Home home;
  Result<std::string> cgroup_parent;
  bool limits_cpu = false;  // whether that cgroup has the cpu controller too
};

}  // namespace mayfly
