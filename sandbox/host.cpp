#include "sandbox/host.h"

#include <cpuid.h>
#include <unistd.h>

#include <algorithm>

#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/leftovers.h"

namespace mayfly {
namespace {

bool has_hardware_virtualisation() {
  unsigned a = 0, b = 0, c = 0, d = 0;
  const bool vmx = __get_cpuid(1, &a, &b, &c, &d) != 0 && (c & (1U << 5)) != 0;
  return vmx || (__get_cpuid(0x80000001, &a, &b, &c, &d) != 0 && (c & (1U << 2)) != 0);
}

bool lists(const std::string& cgroup, const std::string& file, std::string_view controller) {
  const std::string text = read_file(fmt::format("{}{}/{}", cgroup_mount, cgroup, file)).value_or("");
  const auto names = split(trim(text), ' ');
  return std::find(names.begin(), names.end(), controller) != names.end();
}

Result<std::string> with_controllers(const std::string& cgroup) {
  for (const std::string controller : {"memory", "pids", "cpu"}) {
    if (lists(cgroup, "cgroup.subtree_control", controller)) continue;
    const auto enabled = write_file(cgroup_mount + cgroup + "/cgroup.subtree_control", "+" + controller);
    // Before version 252, systemd gives users no cpu controller.
    if (!enabled && controller != "cpu")
      return fail("the cgroup {} offers no {} controller", cgroup, controller);
  }
  return cgroup;
}

Result<std::string> own_cgroup() {
  const std::string memberships = TRY(read_file("/proc/self/cgroup"));
  for (const auto line : split_lines(memberships)) {
    if (line.starts_with("0::")) return std::string(line.substr(3));
  }
  return fail("this process is in no cgroup v2");
}

bool may_manage(const std::string& cgroup) {
  return ::access((cgroup_mount + cgroup + "/cgroup.subtree_control").c_str(), W_OK) == 0;
}

Result<std::string> take_over(const std::string& cgroup) {
  const std::string leaf = cgroup_mount + cgroup + "/owner";
  TRY(make_directories(leaf, 0755));
  TRY(write_file(leaf + "/cgroup.procs", "0"));
  return with_controllers(cgroup);
}

Result<std::string> choose_cgroup_parent() {
  const std::string own = TRY(own_cgroup());
  if (file_name(own) == "owner" && may_manage(parent_path(own))) return with_controllers(parent_path(own));
  if (environment_variable(delegated_variable)) return take_over(own);
  if (::geteuid() == 0) return with_controllers("/");
  // Slices and a user's manager are writable too, but systemd alone may arrange them.
  const std::string parent = parent_path(own);
  const bool systemds = parent.ends_with(".slice") || file_name(parent).starts_with("user@");
  if (!systemds && may_manage(parent)) return with_controllers(parent);
  const bool alone = read_file(cgroup_mount + own + "/cgroup.procs") == fmt::format("{}\n", ::getpid());
  if (alone && may_manage(own)) return take_over(own);
  return fail("no cgroup is delegated to this user");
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
  const std::string fix = kvm.error().errnum == EACCES ? "add yourself to the kvm group, "
                                                       : "load the kvm_intel or kvm_amd module,\n";
  return with_hint(Failure(kvm.error()), fix + emulate + doctor);
}

Result<std::string> find_cgroup_parent() {
  if (!lists("", "cgroup.controllers", "memory")) {
    return with_hint(fail("{} is not cgroup v2 with a memory controller", cgroup_mount),
                     "boot with systemd.unified_cgroup_hierarchy=1");
  }
  auto parent = choose_cgroup_parent();
  if (parent) return parent;
  return with_hint(
      Failure(parent.error()),
      "run in a systemd user session (`loginctl enable-linger`), or in a unit with Delegate=yes");
}

std::optional<std::vector<std::string>> delegation_command() {
  const auto program = find_program("systemd-run");
  if (!program || !environment_variable("XDG_RUNTIME_DIR") || environment_variable(delegated_variable) ||
      !lists("", "cgroup.controllers", "memory")) {
    return std::nullopt;
  }
  const std::vector<std::string> words{*program,    "--user", "--scope",      "--quiet",
                                       "--collect", "-p",     "Delegate=yes", "--"};
  // Once it has replaced this process, its failure could not be told from the task's.
  auto probe = words;
  probe.emplace_back("true");
  if (!run_for_output(probe)) return std::nullopt;
  return words;
}

Result<Host> Host::open() {
  TRY(check_kvm());
  Host host{
      .install = TRY(Install::find()), .home = TRY(Home::open()), .cgroup_parent = find_cgroup_parent()};
  host.limits_cpu = host.cgroup_parent && lists(*host.cgroup_parent, "cgroup.subtree_control", "cpu");
  sweep_leftovers(host.home, host.cgroup_parent);
  return host;
}

}  // namespace mayfly
