// Telling a client what to ask for, since it knows neither this machine nor its own ceilings.

#include <sched.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "pool/server/routes.h"
#include "sandbox/machine/cgroups.h"

namespace mayfly::pool {
namespace {

// Sizes are powers of two so that they rarely change, because each size has its own templates.
Result<Limits> limits_for_a_days_work(const Home& home) {
  constexpr int most_cpus = 8;
  cpu_set_t cpus{};
  const int cpu_count = ::sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : most_cpus;
  struct sysinfo system {};
  TRY(check(::sysinfo(&system), "cannot tell the host's memory"));
  const auto memory = std::min<std::uint64_t>(system.totalram * system.mem_unit, cgroup_memory_left());
  struct statvfs disk {};
  TRY(check(::statvfs(home.run.c_str(), &disk), "cannot tell the free space in {}", home.run));
  const Limits least;
  return Limits{.cpus = static_cast<double>(std::min(cpu_count, most_cpus)),
                .memory = std::clamp(std::bit_floor(memory / 3), least.memory, 8 * GiB),
                .disk = std::clamp<std::uint64_t>(std::bit_floor(disk.f_bavail * disk.f_frsize / 2),
                                                  least.disk, 32 * GiB),
                .pids = 8192,
                .timeout = std::chrono::hours(12)};
}

}  // namespace

Result<> suggest_limits(const Call& call) {
  const Limits wanted = TRY(limits_for_a_days_work(call.pool.home()));
  Spec spec{.limits = lower_of(wanted, call.ceilings().limits)};
  const std::uint64_t room =
      std::min(call.pool.config().capacity.memory, call.tenant ? call.tenant->max_memory : UINT64_MAX);
  spec.limits.memory = std::min(spec.limits.memory, room / MiB * MiB);
  Json policy = Json::object();
  for (const char* key : {"cpus", "memory", "disk", "pids", "timeout"})
    policy[key] = setting_for(key).field.save(spec).front();
  return call.answer(200, policy);
}

}  // namespace mayfly::pool
