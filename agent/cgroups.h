// The guest's cgroups: one that bounds all tasks, and one in it for each command.
// They are not mounted in the tasks' root.
#pragma once

#include <array>
#include <vector>

#include "agent/protocol.h"

namespace mayfly::agent {

// Mounts the hierarchy and returns the tasks' cgroup.
Result<Fd> make_tasks_cgroup();

// Keeps enough memory from the tasks for the agent to report and write back after they ran out.
Result<> limit_tasks(int tasks, std::uint64_t max_pids);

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
  Fd memory_;
  Fd pids_;
  std::uint64_t kills_before_;
  std::uint64_t refusals_before_;
  std::array<bool, 3> reported_{};
};

}  // namespace mayfly::agent
