#include "lib/base/user_namespaces.h"

#include "lib/base/files.h"
#include "lib/base/text.h"

namespace mayfly {

std::string how_to_allow_namespaces() {
  const auto is_set = [](const std::string& name, std::string_view value) {
    return trim(read_file("/proc/sys/" + name).value_or("")) == value;
  };
  // Ubuntu 24.04 lets the namespace be made, and then refuses every capability in it.
  if (is_set("kernel/apparmor_restrict_unprivileged_userns", "1")) {
    return "AppArmor restricts user namespaces here. The package installs a profile that allows them. "
           "Otherwise copy\n"
           "share/mayfly/apparmor-profile to /etc/apparmor.d/mayfly, check the paths in it, and run\n"
           "sudo apparmor_parser -r /etc/apparmor.d/mayfly";
  }
  if (is_set("kernel/unprivileged_userns_clone", "0"))
    return "sudo sysctl kernel.unprivileged_userns_clone=1";
  for (const std::string kind : {"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"}) {
    if (is_set("user/max_" + kind + "_namespaces", "0"))
      return "sudo sysctl user.max_" + kind + "_namespaces=16384";
  }
  return "in a container, set its seccomp profile to unconfined, or start it with --privileged;\n"
         "a chroot can have no user namespaces";
}

}  // namespace mayfly
