#include "agent/settings.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <cmath>

#include "lib/base/files.h"
#include "lib/base/units.h"

namespace mayfly::agent {
namespace {

constexpr std::pair<const char*, const char*> sysctls[] = {
    // Under Docker the machine is larger than the limit, so an allocation succeeds and the process is killed
    // when it touches too much. Here the machine is the limit, and the kernel would refuse in silence.
    {"vm/overcommit_memory", "1"},

    // The kernel scales these to its memory, or keeps an old default. The sandbox's own limits bound them.
    {"vm/max_map_count", "1048576"},
    {"fs/file-max", "9223372036854775807"},
    {"fs/inotify/max_user_watches", "1048576"},
    {"fs/inotify/max_user_instances", "8192"},
    {"kernel/pid_max", "4194304"},
    {"kernel/threads-max", "4194304"},

    // Docker lets any user ping, and listen on any port.
    {"net/ipv4/ping_group_range", "0 2147483647"},
    {"net/ipv4/ip_unprivileged_port_start", "0"},
};

Result<> set_limit(int resource, rlimit limit, std::string_view what) {
  TRY(check(::setrlimit(resource, &limit), "cannot raise the limit on {}", what));
  return {};
}

// For huge pages' sake the kernel holds back up to a twentieth of its memory, which the task could then not
// use. This is the reserve that it keeps without them: see calculate_min_free_kbytes() in mm/page_alloc.c.
Result<> shrink_reserve() {
  struct sysinfo machine {};
  TRY(check(::sysinfo(&machine), "cannot read the size of memory"));
  const std::uint64_t total_kib = machine.totalram * machine.mem_unit / KiB;
  return write_file("/proc/sys/vm/min_free_kbytes",
                    std::to_string(std::lround(std::sqrt(16 * static_cast<double>(total_kib)))));
}

}  // namespace

Result<> apply_settings() {
  for (const auto& [name, value] : sysctls) TRY(write_file(fmt::format("/proc/sys/{}", name), value));
  TRY(shrink_reserve());
  TRY(set_limit(RLIMIT_NOFILE, {65536, 1048576}, "open files"));
  TRY(set_limit(RLIMIT_NPROC, {RLIM_INFINITY, RLIM_INFINITY}, "processes"));
  TRY(set_limit(RLIMIT_SIGPENDING, {65536, 65536}, "pending signals"));
  for (const char* device : {"/dev/fuse", "/dev/net/tun"}) {
    TRY(check(::chmod(device, 0666), "cannot open {} to every user", device));
  }
  // Programs take this device as a sign that they can use vsock, which only the agent can, and which needs no
  // device. CPython's test_socket waits for ever if it finds one.
  TRY(check(::unlink("/dev/vsock"), "cannot remove /dev/vsock"));
  return {};
}

}  // namespace mayfly::agent
