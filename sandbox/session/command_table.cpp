#include "sandbox/session/command_table.h"

#include "agent/session_protocol.h"
#include "lib/base/error_kind.h"
#include "sandbox/records.h"

namespace mayfly {

constexpr std::size_t id_size = 24;

std::string command_id_in(const std::string& sandbox, const std::string& other) {
  return sandbox + other.substr(std::min(other.size(), id_size / 2));
}
TrackedCommand::Status TrackedCommand::status() const {
  const std::lock_guard lock(mutex_);
  if (!execution_) return final_;
  return {.pid = execution_->await_pid(Clock::now()), .duration = since(facts_.started)};
}

Result<std::shared_ptr<Execution>> TrackedCommand::execution() const {
  const std::lock_guard lock(mutex_);
  if (!execution_) return fail(ErrorKind::conflict, "the command {} has ended", facts_.id);
  return execution_;
}

Result<Outcome> TrackedCommand::await_end(Deadline deadline) const {
  std::unique_lock lock(mutex_);
  if (!ended_.wait_until(lock, deadline, [&] { return !execution_; }))
    return fail("the guest does not say what became of the command {}", facts_.id);
  return *final_.outcome;
}

std::uint64_t TrackedCommand::pass_offset(std::uint64_t offset) {
  const std::lock_guard lock(mutex_);
  return std::exchange(passed_, std::max(passed_, offset));
}

std::shared_ptr<TrackedCommand> CommandTable::add(CommandFacts facts, std::shared_ptr<Execution> execution) {
  facts.command = shorten_command(std::move(facts.command));
  const std::lock_guard lock(mutex_);
  return commands_.emplace_back(std::make_shared<TrackedCommand>(std::move(facts), std::move(execution)));
}

void CommandTable::end(TrackedCommand& command, const Result<Outcome>& outcome) {
  TrackedCommand::Status status = command.status();
  status.outcome = outcome;
  {
    const std::lock_guard lock(command.mutex_);
    command.final_ = std::move(status);
    command.execution_.reset();
    command.ended_.notify_all();
  }
  const std::lock_guard lock(mutex_);
  ended_.push_back(&command);
  if (ended_.size() <= agent::max_ended_commands) return;
  commands_.remove_if([&](const auto& other) { return other.get() == ended_.front(); });
  ended_.pop_front();
}

void CommandTable::add_ended(CommandFacts facts, TrackedCommand::Status status) {
  const auto command = std::make_shared<TrackedCommand>(std::move(facts), nullptr);
  command->final_ = status;
  {
    const std::lock_guard lock(mutex_);
    commands_.push_back(command);
  }
  end(*command, *status.outcome);
}

Result<std::shared_ptr<TrackedCommand>> CommandTable::find(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  for (const auto& command : commands_) {
    if (id.size() == id_size && command->facts().id.ends_with(id.substr(id_size / 2))) return command;
  }
  return fail(ErrorKind::not_found, "there is no command '{}'", id);
}

std::vector<std::shared_ptr<TrackedCommand>> CommandTable::list() const {
  const std::lock_guard lock(mutex_);
  return {commands_.begin(), commands_.end()};
}

}  // namespace mayfly
