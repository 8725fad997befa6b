// `mayfly doctor`: whether this machine can run sandboxes, and how to fix it if not.

#include <cpuid.h>
#include <linux/kvm.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "emulator/emulator.h"
#include "lib/base/bytes.h"
#include "lib/base/files.h"
#include "lib/base/json.h"
#include "lib/base/locations.h"
#include "lib/base/process.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/user_namespaces.h"
#include "lib/base/version.h"
#include "sandbox/machine/cgroups.h"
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

// The run prints "mayfly: MESSAGE", and then its hint on indented lines. Warnings may come before it.
Failure last_error(std::string_view printed, int status) {
  constexpr std::string_view label = "mayfly: ";
  Error error{fmt::format("`mayfly run` ended with status {}", status)};
  for (const auto line : split_lines(printed)) {
    if (line.starts_with(label)) {
      error = {std::string(line.substr(label.size()))};
    } else {
      error.hint.append(error.hint.empty() ? "" : "\n").append(trim(line));
    }
  }
  return Failure(error);
}

// Runs `mayfly run OPTIONS -- true` as a user would, so that nothing which it needs goes unchecked. The run
// has the user's caches, but a log of its own.
Finding try_run(const std::vector<std::string>& options, std::string_view result) {
  ::unsetenv("MAYFLY_POOL");  // it is this machine that is in question
  const std::string log = fmt::format("{}/.doctor-{}.jsonl", TRY(Home::open()).data, random_hex(6));
  const std::string self = TRY(real_path("/proc/self/exe"));
  std::vector<std::string> argv{self, "run", "--log", log};
  argv.insert(argv.end(), options.begin(), options.end());
  argv.insert(argv.end(), {"--", "true"});
  Pipe errors = TRY(make_pipe());
  Process run = TRY(Process::spawn({.argv = argv, .fds = {-1, -1, errors.write_end.get()}}));
  errors.write_end.reset();
  const std::string printed = TRY(read_to_end(errors.read_end.get(), MiB));
  const int status = TRY(run.wait());
  ::unlink(log.c_str());
  if (status != 0) return last_error(printed, status);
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

// What a bug report needs to say about a machine, as names and values. None of it names a user, a host or a
// task. A value that cannot be read is "unknown".
using HostFacts = std::vector<std::pair<std::string, std::string>>;

constexpr const char* unknown = "unknown";

std::string content_of(const std::string& path) {
  return std::string(trim(read_file(path, 16 * MiB).value_or(unknown)));
}

// From the first line of the form KEY, SEPARATOR, VALUE.
std::string value_in(std::string_view text, std::string_view key, char separator) {
  for (const auto line : split_lines(text)) {
    const std::size_t at = line.find(separator);
    if (at != std::string::npos && trim(line.substr(0, at)) == key)
      return std::string(trim(line.substr(at + 1)));
  }
  return unknown;
}

std::string distribution() {
  std::string name = value_in(content_of("/etc/os-release"), "PRETTY_NAME", '=');
  std::erase(name, '"');
  return name;
}

std::string outer_hypervisor() {
  std::array<unsigned, 4> words{};
  __cpuid(1, words[0], words[1], words[2], words[3]);
  if (words[2] >> 31 == 0) return "none";
  __cpuid(0x40000000, words[0], words[1], words[2], words[3]);
  std::string name(bytes_of(words).substr(sizeof words[0]));
  std::erase(name, '\0');
  return name;
}

// Those of the files that exist, as NAME=VALUE.
std::string kernel_settings(const std::string& folder, std::initializer_list<const char*> paths) {
  std::vector<std::string> found;
  for (const char* path : paths) {
    if (const auto value = read_file(folder + path))
      found.push_back(fmt::format("{}={}", path, trim(*value)));
  }
  return found.empty() ? unknown : join(found, " ");
}

std::string describe_filesystem(const std::string& folder) {
  static const std::map<long, std::string> names{
      {0xef53, "ext4"},      {0x58465342, "xfs"},     {0x9123683e, "btrfs"},
      {0x01021994, "tmpfs"}, {0x794c7630, "overlay"}, {0x6969, "nfs"},
      {0x01021997, "9p"},    {0x65735546, "fuse"},    {0x2fc12fc1, "zfs"}};
  struct statfs status {};
  if (::statfs(folder.c_str(), &status) != 0) return unknown;
  const auto name = names.find(status.f_type);
  return fmt::format("{}, {} free", name == names.end() ? fmt::format("{:#x}", status.f_type) : name->second,
                     format_size(status.f_bavail * status.f_bsize));
}

std::string describe_memory() {
  const std::string all = content_of("/proc/meminfo");
  const auto size = [&](const char* key) { return format_size(keyed_number(all, key).value_or(0) * KiB); };
  const std::uint64_t left = cgroup_memory_left();
  return fmt::format("{}, {} available{}", size("MemTotal:"), size("MemAvailable:"),
                     left == UINT64_MAX ? "" : fmt::format(", {} left in the cgroup", format_size(left)));
}

HostFacts gather_host_facts() {
  utsname system{};
  ::uname(&system);
  const std::string cpus = content_of("/proc/cpuinfo");
  const auto cpu = [&](const char* key) { return value_in(cpus, key, ':'); };
  const Home home = Home::open().value_or(Home{});
  return {
      {"mayfly", MAYFLY_VERSION},
      {"distribution", distribution()},
      {"kernel", fmt::format("{} {}", system.release, system.version)},
      {"user", ::geteuid() == 0 ? "root" : "ordinary"},
      {"cpu", fmt::format("{} (family {}, model {}, stepping {}, microcode {}), {} online", cpu("model name"),
                          cpu("cpu family"), cpu("model"), cpu("stepping"), cpu("microcode"),
                          ::sysconf(_SC_NPROCESSORS_ONLN))},
      {"cpu_flags", cpu("flags")},
      {"hypervisor", outer_hypervisor()},
      {"kvm", kernel_settings("/sys/module/", {"kvm_intel/parameters/ept",
                                               "kvm_intel/parameters/enable_apicv", "kvm_amd/parameters/npt",
                                               "kvm_amd/parameters/avic", "kvm/parameters/nx_huge_pages"})},
      {"clock_source", content_of("/sys/devices/system/clocksource/clocksource0/current_clocksource")},
      {"memory", describe_memory()},
      {"huge_pages", content_of("/sys/kernel/mm/transparent_hugepage/enabled")},
      {"controllers", content_of(cgroup_mount + "/cgroup.controllers")},
      {"security", fmt::format("lsm={} seccomp={}", content_of("/sys/kernel/security/lsm"),
                               value_in(content_of("/proc/self/status"), "Seccomp", ':'))},
      {"namespaces",
       kernel_settings("/proc/sys/", {"user/max_user_namespaces", "kernel/unprivileged_userns_clone",
                                      "kernel/apparmor_restrict_unprivileged_userns"})},
      {"state_folder", describe_filesystem(home.data)},
      {"cache_folder", describe_filesystem(home.cache)},
      {"run_folder", describe_filesystem(home.run)},
  };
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

// The status is 0 only if `mayfly run` can work.
Result<int> doctor_command(const Words& words) {
  Arguments arguments(
      "mayfly doctor [--json] [--report]",
      "Check that this machine can run sandboxes, by starting some, and say how to fix it if not.",
      "  mayfly doctor --json | jq .can_run\n");
  bool json = false;
  bool report = false;
  arguments.flag("--json", json, "Report as JSON");
  arguments.flag("--report", report, "Describe the CPU, the kernel and the rest, for a bug report");
  TRY(arguments.parse(words, 0));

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
