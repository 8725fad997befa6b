// The host's record of a session's commands, running and ended. The agent keeps their output.
// Any thread may call anything here.
#pragma once

#include <list>

#include "sandbox/execution.h"

namespace mayfly {

// A command's id is its sandbox's id, followed by the end of `other`. In a cluster, the first part names the
// replica. A command that goes on in a copy keeps the second part, so an ancestor's id still finds it.
std::string command_id_in(const std::string& sandbox, const std::string& other);

struct CommandFacts {
  std::string id;
  std::string agents_id;  // the one that it had when it started
  std::vector<std::string> command;
  std::string user;
  std::string workdir;
  std::string context;  // of a cell of Python
  bool terminal = false;
  bool detached = false;
  Clock::time_point started = Clock::now();
};

class TrackedCommand {
 public:
  struct Status {
    int pid = 0;                             // as the guest reports it; 0 until it does
    std::optional<Result<Outcome>> outcome;  // once it has ended
    Duration duration{};
  };

  TrackedCommand(CommandFacts facts, std::shared_ptr<Execution> execution)
      : facts_(std::move(facts)), execution_(std::move(execution)) {}

  const CommandFacts& facts() const { return facts_; }
  Status status() const;

  // Fails as `conflict` once the command has ended.
  Result<std::shared_ptr<Execution>> execution() const;

  // Fails as the command did, or if the deadline comes first.
  Result<Outcome> await_end(Deadline deadline) const;

  // Notes that its output has crossed the boundary up to this offset, and returns how far it had before.
  std::uint64_t pass_offset(std::uint64_t offset);

  std::atomic<bool> takes_input = false;

 private:
  friend class CommandTable;

  const CommandFacts facts_;
  mutable std::mutex mutex_;
  mutable std::condition_variable ended_;
  std::shared_ptr<Execution> execution_;
  Status final_;
  std::uint64_t passed_ = 0;
};

class CommandTable {
 public:
  std::shared_ptr<TrackedCommand> add(CommandFacts facts, std::shared_ptr<Execution> execution);

  // Only the latest agent::max_ended_commands of those that have ended are kept.
  void end(TrackedCommand& command, const Result<Outcome>& outcome);

  // One that ended before the sandbox was copied.
  void add_ended(CommandFacts facts, TrackedCommand::Status status);

  // By its id here or in an ancestor. Fails as `not_found`.
  Result<std::shared_ptr<TrackedCommand>> find(const std::string& id) const;

  // Oldest first.
  std::vector<std::shared_ptr<TrackedCommand>> list() const;

 private:
  mutable std::mutex mutex_;
  std::list<std::shared_ptr<TrackedCommand>> commands_;
  std::list<const TrackedCommand*> ended_;  // in the order of their ends
};

}  // namespace mayfly
