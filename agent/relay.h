// Relays one command's input, output and end over a connection.
#pragma once

#include <memory>
#include <set>

#include "agent/cgroups.h"
#include "agent/command_table.h"
#include "agent/task.h"

namespace mayfly::agent {

struct RelayRequest {
  int socket;
  const Exec& exec;
  int tasks;                      // the cgroup of all tasks
  int lookups = -1;               // from watch_lookups(), if the sandbox began with no network
  TableEntry* command = nullptr;  // if it is in the table
};

// If the host hangs up, the command is killed, unless it is detached.
Result<> run_and_relay(const RelayRequest& request, const User& user);

// Output is read only while nothing waits to be sent, so a slow host slows the task.
class Relay {
 public:
  // Make it before the task starts, so that it notices every limit that the task hits.
  Relay(const RelayRequest& request, Task& task, int cgroup);

  // Returns when the task's exit event is readable.
  Result<> run();

  // Sends what the task left in its pipes, but does not wait for children that hold them open.
  Result<> finish(const Exit& end);

  // Background processes would die of SIGPIPE if no one read what they write.
  void outlast_children();

 private:
  Result<> exchange(short events);
  Result<> apply(const Frame& frame);
  void switch_to(Fd socket);
  void end_input();
  void feed_input(bool hung_up);
  ssize_t collect(Fd& pipe, Kind kind);
  void collect_limits();
  void collect_lookups();

  const RelayRequest& request_;
  const Exec& exec_;
  Task& task_;
  int cgroup_;
  int socket_;  // -1 while a detached command has none
  Fd adopter_;
  LimitWatch limits_;
  std::set<std::string> reported_;
  FrameReader reader_;
  std::string inbox_;
  std::string outbox_;
  bool input_ended_ = false;
  Fd idle_terminal_;
  std::unique_ptr<char[]> chunk_ = std::make_unique_for_overwrite<char[]>(max_chunk_size);
};

Exit exit_of(int wait_status);

}  // namespace mayfly::agent
