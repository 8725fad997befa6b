#include "cli/commands/doctor.h"

#include <linux/kvm.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "cli/commands/host_facts.h"
#include "cli/commands/trial_run.h"
#include "emulator/emulator.h"
#include "lib/base/files.h"
#include "lib/base/json.h"
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "lib/base/user_namespaces.h"
#include "sandbox/machine/host.h"

namespace mayfly::cli {
namespace {

// What is fine, or what is wrong with the fix as its hint.
using Finding = Result<std::string>;

struct Check {
  std::string name;
  bool required;  // by every `mayfly run`; the rest serve one feature each
  Finding finding;

  std::string_view status() const { return finding ? "ok" : required ? "failed" : "warning"; }
};

Finding check_hypervisor() {
  TRY(check_kvm());
  const Fd kvm = TRY(open_file("/dev/kvm", O_RDWR));
  const auto vm = own(TEMP_FAILURE_RETRY(::ioctl(kvm.get(), KVM_CREATE_VM, 0)), "cannot create a VM");
  if (!vm) return with_hint(Failure(vm.error()), "stop any other hypervisor, such as VirtualBox");
  return "/dev/kvm creates VMs";
}

Finding check_kernel() {
  utsname system{};
  ::uname(&system);
  // mount_setattr is the newest system call that the jailer needs. A kernel that has it fails these invalid
  // arguments with an error other than ENOSYS.
  if (::mount_setattr(-1, "", 0, nullptr, 0) < 0 && errno == ENOSYS) {
    return with_hint(fail("Linux {} lacks mount_setattr", system.release), "use Linux 5.12 or later");
  }
  return fmt::format("Linux {}", system.release);
}

// Runs in a child, because unshare() cannot be undone. It tries a mount too, because Ubuntu grants the
// namespaces and refuses only that.
Result<> try_namespaces() {
  const int user = ::geteuid() == 0 ? 0 : CLONE_NEWUSER;
  const pid_t child = TRY(check(::fork(), "cannot start a process"));
  if (child == 0) {
    const int kinds =
        CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
    const bool works =
        ::unshare(user | kinds) == 0 && ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
    ::_exit(works ? 0 : errno);
  }
  int status = 0;
  TRY(check(TEMP_FAILURE_RETRY(::waitpid(child, &status, 0)), "cannot wait for a process"));
  if (status == 0) return {};
  errno = WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
  return fail_errno("cannot create a jail's namespaces");
}

Finding check_namespaces() {
  if (const auto tried = try_namespaces(); !tried)
    return with_hint(Failure(tried.error()), how_to_allow_namespaces());
  return ::geteuid() == 0 ? "available to root" : "available inside a user namespace";
}

Finding check_cgroups() {
  const auto parent = find_cgroup_parent();
  if (parent) return "limits go under " + cgroup_mount + (*parent == "/" ? "" : *parent);
  if (delegation_command()) return "systemd delegates one to each run";
  return in_context("only the VM's shape will limit it", parent.error());
}

Finding check_tun() {
  const auto tun = open_file("/dev/net/tun", O_RDWR);
  if (tun) return "/dev/net/tun opens";
  return with_hint(in_context("--allow-host will fail", tun.error()),
                   tun.error().errnum == EACCES
                       ? "sudo chmod 666 /dev/net/tun"
                       : "sudo modprobe tun; in a container, add --device /dev/net/tun");
}

Finding check_installed() {
  const Install install = TRY(Install::find());
  std::vector<std::string> missing;
  const auto need = [&](const std::string& path, int access) {
    if (::access((install.prefix + "/" + path).c_str(), access) < 0) missing.push_back(path);
  };
  for (const std::string name : {"vmm", "jailer", "proxy", "writeback"}) need("bin/mayfly-" + name, X_OK);
  need("lib/mayfly/mayfly-image", X_OK);
  for (const std::string name :
       {"vmlinux", "initramfs.cpio", "default-image/disk.erofs", "default-image/image.json"}) {
    need("lib/mayfly/" + name, R_OK);
  }
  if (missing.empty()) return install.prefix;
  return with_hint(fail("{} lacks {}", install.prefix, join(missing, ", ")), install.how_to_repair());
}

Finding check_state() {
  const std::string fix = "set MAYFLY_HOME to a folder of your own";
  const auto home = Home::open();
  if (!home) return with_hint(Failure(home.error()), fix);
  for (const std::string& folder : {home->data, home->cache, home->run}) {
    if (::access(folder.c_str(), W_OK) < 0) return with_hint(fail_errno("cannot write in {}", folder), fix);
  }
  return home->data;
}

Finding check_program(const std::string& name, std::string_view package, std::string_view use) {
  if (const auto path = find_program(name)) return *path;
  return with_hint(fail("cannot find {}, which {}", name, use),
                   fmt::format("sudo apt-get install {}", package));
}

Finding try_run(const std::vector<std::string>& options, std::string_view result) {
  TRY(trial_run(options));
  return std::string(result);
}

bool allow_a_run(const std::vector<Check>& checks) {
  return std::ranges::all_of(checks, [](const Check& check) { return check.finding || !check.required; });
}

bool has_passed(const std::vector<Check>& checks, std::string_view name) {
  return std::ranges::find(checks, name, &Check::name)->finding.has_value();
}

std::vector<Check> examine() {
  std::vector<Check> checks{
      {"kvm", true, check_hypervisor()},
      {"kernel", true, check_kernel()},
      {"namespaces", true, check_namespaces()},
      {"cgroups", false, check_cgroups()},
      {"tun", false, check_tun()},
      {"installed", true, check_installed()},
      {"state", true, check_state()},
      {"mke2fs", true, check_program("mke2fs", "e2fsprogs", "makes scratch disks")},
      {"skopeo", false, check_program("skopeo", "skopeo", "`mayfly image pull` needs")},
      {"emulator", false, emulator::check_installed()},
  };
  // Each trial is left out if it could only repeat a failure. The last one's task makes no connection.
  if (allow_a_run(checks))
    checks.push_back({"boot", true, try_run({"--cold"}, "a VM booted and ran a task")});
  if (allow_a_run(checks))
    checks.push_back({"restore", true, try_run({}, "a VM was restored and ran a task")});
  if (allow_a_run(checks) && has_passed(checks, "tun"))
    checks.push_back(
        {"proxy", false, try_run({"--allow-host", "doctor.invalid"}, "a VM was given a network")});
  return checks;
}

std::string as_text(const HostFacts& facts) {
  std::string text;
  for (const auto& [name, value] : facts) text += fmt::format("{:<21}{}\n", name, printable(value));
  return facts.empty() ? text : text + "\n";
}

std::string as_text(const std::vector<Check>& checks, bool can_run, bool can_emulate) {
  std::string text;
  for (const Check& check : checks) {
    const Error said = check.finding ? Error{*check.finding} : check.finding.error();
    text += fmt::format("{:<9}{:<12}{}\n", check.status(), check.name, printable(said.message));
    for (const auto line : split_lines(said.hint)) text += fmt::format("{:21}{}\n", "", printable(line));
  }
  if (can_run) return text + "\n`mayfly run` can work here.\n";
  return text + "\n`mayfly run` cannot work here" +
         (can_emulate ? ", but `mayfly run --emulate` can.\n" : ".\n");
}

std::string as_json(const std::vector<Check>& checks, const HostFacts& facts, bool can_run,
                    bool can_emulate) {
  Json report{{"can_run", can_run}, {"can_emulate", can_emulate}};
  for (const Check& check : checks) {
    report["checks"].push_back({{"name", check.name},
                                {"status", check.status()},
                                {"detail", check.finding ? *check.finding : check.finding.error().message},
                                {"fix", check.finding ? Json() : Json(check.finding.error().hint)}});
  }
  for (const auto& [name, value] : facts) report["host"][name] = value;
  return dump_json(report) + "\n";
}

}  // namespace

int doctor(bool json, bool report) {
  const std::vector<Check> checks = examine();
  const HostFacts facts = report ? gather_host_facts() : HostFacts();
  const bool can_run = allow_a_run(checks);
  // The emulated host brings a kernel of its own, so only files matter.
  const bool can_emulate = std::ranges::all_of(std::array{"installed", "state", "mke2fs", "emulator"},
                                               [&](const char* name) { return has_passed(checks, name); });
  const auto printed =
      write_all(STDOUT_FILENO, json ? as_json(checks, facts, can_run, can_emulate)
                                    : as_text(facts) + as_text(checks, can_run, can_emulate));
  return printed && can_run ? 0 : 1;
}

}  // namespace mayfly::cli
