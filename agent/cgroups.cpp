#include "agent/cgroups.h"

#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <atomic>

#include "agent/mounting.h"
#include "lib/base/files.h"
#include "lib/base/units.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t agent_reserve = 8 * MiB;

// The disk counts as full with less than this free. ext4 refuses a write while it still has a few blocks
// left. The overlay briefly needs two inodes to make some files, so it can fail with one still free.
constexpr std::uint64_t full_disk_slack = 512 * KiB;
constexpr std::uint64_t inode_slack = 2;

Result<> set(int cgroup, const std::string& file, std::string_view value) {
  const Fd control = TRY(open_at(cgroup, file, O_WRONLY));
  return write_all(control.get(), value);
}

// Reading also rearms the file's POLLPRI.
std::uint64_t read_counter(const Fd& file, std::string_view key) {
  std::array<char, 512> text{};
  if (::pread(file.get(), text.data(), text.size() - 1, 0) < 0) return 0;
  return keyed_number(text.data(), key).value_or(0);
}

}  // namespace

Result<Fd> make_tasks_cgroup() {
  TRY(mount_new("cgroup2", "cgroup", "/cgroup"));
  TRY(write_file("/cgroup/cgroup.subtree_control", "+cpu +cpuset +memory +pids"));
  TRY(make_directories("/cgroup/tasks"));
  // A cgroup namespace is rooted at the cgroup of the process that makes it, so the agent enters the tasks'
  // cgroup, makes the namespace and moves back out. Every task inherits the namespace from the agent.
  TRY(write_file("/cgroup/tasks/cgroup.procs", "0"));
  TRY(check(::unshare(CLONE_NEWCGROUP), "cannot create a cgroup namespace"));
  TRY(write_file("/cgroup/cgroup.procs", "0"));
  TRY(mount_new("cgroup2", "cgroup", "/sys/fs/cgroup", MS_NOSUID | MS_NODEV | MS_NOEXEC));
  return open_file("/cgroup/tasks", O_RDONLY | O_DIRECTORY);
}

Result<> limit_tasks(int tasks, std::uint64_t max_pids) {
  const std::string meminfo = TRY(read_file("/proc/meminfo"));
  const std::uint64_t available = keyed_number(meminfo, "MemAvailable:").value_or(0) * KiB;
  if (available <= agent_reserve) return fail("the guest's kernel left no memory for the task");
  TRY(set(tasks, "memory.max", std::to_string(available - agent_reserve)));
  return limit_pids(tasks, max_pids);
}

Result<> limit_pids(int tasks, std::uint64_t max_pids) {
  return set(tasks, "pids.max", std::to_string(max_pids));
}

// A task that is stuck in the kernel never counts as frozen, though it runs no further instruction either.
Result<> set_frozen(int tasks, bool frozen) {
  TRY(set(tasks, "cgroup.freeze", frozen ? "1" : "0"));
  if (!frozen) return {};
  const Fd events = TRY(open_at(tasks, "cgroup.events", O_RDONLY));
  const Deadline deadline = after(5s);
  while (read_counter(events, "frozen") == 0 && Clock::now() < deadline)
    (void)wait_for(events.get(), POLLPRI, after(2ms));
  return {};
}

Result<> empty_cgroup(int cgroup) {
  const Fd events = TRY(open_at(cgroup, "cgroup.events", O_RDONLY));
  while (read_counter(events, "populated") != 0) {
    TRY(set(cgroup, "cgroup.kill", "1"));
    (void)wait_for(events.get(), POLLPRI, after(100ms));
  }
  return {};
}

CommandCgroup::CommandCgroup(int tasks) : tasks_(tasks) {
  static std::atomic<std::uint64_t> count = 0;
  name_ = std::to_string(++count);
  ::mkdirat(tasks, name_.c_str(), 0755);
  folder_.reset(::openat(tasks, name_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

CommandCgroup::~CommandCgroup() { ::unlinkat(tasks_, name_.c_str(), AT_REMOVEDIR); }

LimitWatch::LimitWatch(int tasks)
    : memory_(::openat(tasks, "memory.events", O_RDONLY | O_CLOEXEC)),
      own_memory_(::openat(tasks, "memory.events.local", O_RDONLY | O_CLOEXEC)),
      pids_(::openat(tasks, "pids.events.local", O_RDONLY | O_CLOEXEC)),
      seen_(count_memory_events()),
      refusals_before_(read_counter(pids_, "max")) {}

LimitWatch::MemoryEvents LimitWatch::count_memory_events() const {
  // The kernel counts a shortage before its kill, so in this order no kill is seen without its cause.
  const std::uint64_t kills = read_counter(memory_, "oom_kill");
  return {kills, read_counter(memory_, "oom"), read_counter(own_memory_, "oom")};
}

// Whether the kernel has killed a process because the sandbox ran out of memory: at the sandbox's limit, or
// with no limit reached, which means that the whole guest ran out. A kill at a limit that the task set
// itself, as for a container, does not count.
bool LimitWatch::killed_for_memory() {
  const MemoryEvents now = count_memory_events();
  if (now.kills == seen_.kills) return false;
  const MemoryEvents before = std::exchange(seen_, now);
  return now.own_shortages > before.own_shortages || now.shortages == before.shortages;
}

std::vector<Limit> LimitWatch::new_hits() {
  std::vector<Limit> hits;
  const auto note = [&](Limit limit, bool hit) {
    if (hit && !std::exchange(reported_[static_cast<std::size_t>(limit)], true)) hits.push_back(limit);
  };
  note(Limit::memory, killed_for_memory());
  note(Limit::pids, read_counter(pids_, "max") > refusals_before_);
  if (struct statvfs disk{}; ::statvfs("/", &disk) == 0) {
    note(Limit::disk, disk.f_bavail * disk.f_frsize < full_disk_slack);
    note(Limit::inodes, disk.f_ffree < inode_slack);
  }
  return hits;
}

}  // namespace mayfly::agent
