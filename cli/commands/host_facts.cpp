#include "cli/commands/host_facts.h"

#include <cpuid.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <map>

#include "lib/base/bytes.h"
#include "lib/base/files.h"
#include "lib/base/locations.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/version.h"
#include "sandbox/machine/cgroups.h"

namespace mayfly::cli {
namespace {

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
std::string settings(const std::string& folder, std::initializer_list<const char*> paths) {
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

}  // namespace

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
      {"kvm", settings("/sys/module/", {"kvm_intel/parameters/ept", "kvm_intel/parameters/enable_apicv",
                                        "kvm_amd/parameters/npt", "kvm_amd/parameters/avic",
                                        "kvm/parameters/nx_huge_pages"})},
      {"clock_source", content_of("/sys/devices/system/clocksource/clocksource0/current_clocksource")},
      {"memory", describe_memory()},
      {"huge_pages", content_of("/sys/kernel/mm/transparent_hugepage/enabled")},
      {"controllers", content_of(cgroup_mount + "/cgroup.controllers")},
      {"security", fmt::format("lsm={} seccomp={}", content_of("/sys/kernel/security/lsm"),
                               value_in(content_of("/proc/self/status"), "Seccomp", ':'))},
      {"namespaces", settings("/proc/sys/", {"user/max_user_namespaces", "kernel/unprivileged_userns_clone",
                                             "kernel/apparmor_restrict_unprivileged_userns"})},
      {"state_folder", describe_filesystem(home.data)},
      {"cache_folder", describe_filesystem(home.cache)},
      {"run_folder", describe_filesystem(home.run)},
  };
}

}  // namespace mayfly::cli
