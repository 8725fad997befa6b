#include "sandbox/machine/host.h"

#include <cpuid.h>

#include "lib/base/files.h"
#include "sandbox/machine/leftovers.h"

namespace mayfly {
namespace {

bool has_hardware_virtualisation() {
  unsigned a = 0, b = 0, c = 0, d = 0;
  const bool vmx = __get_cpuid(1, &a, &b, &c, &d) != 0 && (c & (1U << 5)) != 0;
  return vmx || (__get_cpuid(0x80000001, &a, &b, &c, &d) != 0 && (c & (1U << 2)) != 0);
}

std::string how_to_open_kvm(int errnum) {
  if (errnum == EACCES) return "add yourself to the kvm group, ";
  // A device cgroup refuses with EPERM. A container's /dev lacks the device although the module is loaded.
  if (errnum == EPERM || exists("/sys/class/misc/kvm"))
    return "give this container or unit the device: `--device /dev/kvm`, a Kubernetes device plugin or "
           "DeviceAllow=,\n";
  return "load the kvm_intel or kvm_amd module,\n";
}

}  // namespace

Result<> check_kvm() {
  const std::string emulate = "or pass --emulate (for development: slow, and no hardware boundary)";
  const std::string doctor = "; `mayfly doctor` checks everything";
  if (!has_hardware_virtualisation()) {
    return with_hint(fail("KVM is unusable: this CPU offers neither vmx nor svm"),
                     "turn on virtualisation in the firmware or the outer hypervisor,\n" + emulate + doctor);
  }
  const auto kvm = open_file("/dev/kvm", O_RDWR);
  if (kvm) return {};
  return with_hint(Failure(kvm.error()), how_to_open_kvm(kvm.error().errnum) + emulate + doctor);
}

Result<Host> Host::open() {
  TRY(check_kvm());
  Host host{
      .install = TRY(Install::find()), .home = TRY(Home::open()), .cgroup_parent = find_cgroup_parent()};
  host.limits_cpu = host.cgroup_parent && hands_down(*host.cgroup_parent, "cpu");
  sweep_leftovers(host.home, host.cgroup_parent);
  return host;
}

}  // namespace mayfly
