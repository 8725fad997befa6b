// The guest's cgroups: one that bounds all tasks, and one in it for each command.
// Tasks see the first as /sys/fs/cgroup, so runtimes find the limits there, and containers stay inside them.
#pragma once

#include <array>
#include <vector>

#include "agent/protocol.h"

namespace mayfly::agent {

// Mounts the hierarchy and returns the tasks' cgroup. Call it before the agent has a second thread.
Result<Fd> make_tasks_cgroup();

// Keeps enough memory from the tasks for the agent to report and write back after they ran out.
Result<> limit_tasks(int tasks, std::uint64_t max_pids);
Result<> limit_pids(int tasks, std::uint64_t max_pids);

// A frozen task runs no further instruction of its own, but can be killed.
Result<> set_frozen(int tasks, bool frozen);

// Kills every process in the cgroup and under it, and waits until all are gone.
Result<> empty_cgroup(int cgroup);

// One command's cgroup, removed with this object unless processes live on in it.
class CommandCgroup {
 public:
  explicit CommandCgroup(int tasks);
  CommandCgroup(const CommandCgroup&) = delete;
  CommandCgroup& operator=(const CommandCgroup&) = delete;
  ~CommandCgroup();

  int get() const { return folder_.get(); }

 private:
  int tasks_;
  std::string name_;
  Fd folder_;
};

// Notices the limits that are hit after its creation, each once.
class LimitWatch {
 public:
  explicit LimitWatch(int tasks);

  // These raise POLLPRI when there may be a new hit. A full disk raises nothing.
  std::array<int, 2> event_files() const { return {memory_.get(), pids_.get()}; }
  std::vector<Limit> new_hits();

 private:
  struct MemoryEvents {
    std::uint64_t kills;
    std::uint64_t shortages;      // at any cgroup's limit
    std::uint64_t own_shortages;  // at the sandbox's
  };
  MemoryEvents count_memory_events() const;
  bool killed_for_memory();

  Fd memory_;
  Fd own_memory_;
  Fd pids_;
  MemoryEvents seen_;
  std::uint64_t refusals_before_;
  std::array<bool, 4> reported_{};
};

}  // namespace mayfly::agent
