// The one sandbox of an MCP connection, made when it is first needed and again after it has ended.
#pragma once

#include "cli/remote/live_mounts.h"
#include "cli/remote/sandbox_client.h"
#include "cli/run_options.h"
#include "sandbox/session/session.h"

namespace mayfly::cli {

// For one thread at a time.
class Workbench {
 public:
  // With no --timeout, a sandbox lives while it is used, for up to default_lifetime.
  static constexpr Duration default_lifetime = std::chrono::hours(4);
  static constexpr Duration default_idle_time = std::chrono::minutes(10);

  Workbench(const PoolClient& pool, const RunPlan& plan, std::optional<Duration> idle_time = {});

  const PoolClient& pool() const { return pool_; }
  const Spec& spec() const { return plan_.spec; }

  Duration lifetime() const { return has_timeout_ ? spec().limits.timeout : default_lifetime; }
  std::optional<Duration> idle_time() const { return idle_time_; }

  // The id of a live sandbox. What the agent should know of how it came to be is added to `notes`.
  Result<std::string> sandbox(Words& notes, const WaitLimit& limit);

  // Destroys the sandbox, if there is one. False unless all of its changes came back. Fails, and keeps the
  // sandbox, if they cannot be made safe.
  Result<bool> close(Words& notes);

  // The same for one that has not been used for idle_time(). The next call is told.
  void close_idle();

  // Brings live mounts up to date on both sides. Fails if that cannot be done.
  Result<> catch_up(Words& notes);

  // Adds a note if the sandbox is about to end.
  void warn_of_deadline(Words& notes) const;

  // What the agent should know of the mounts, as sentences.
  std::string describe_mounts() const;

  // bash where the image has it, since that is what agents write for.
  Result<std::string> shell(const WaitLimit& limit);

  // How far the output of each background command has been read.
  std::map<std::string, std::uint64_t> read_offsets;

 private:
  Result<> create(Words& notes, const WaitLimit& limit);

  const PoolClient& pool_;
  const RunPlan& plan_;
  const bool has_timeout_;
  const std::optional<Duration> idle_time_;
  std::string shell_;
  Words untold_;            // of a sandbox that was closed between calls
  bool came_back_ = true;   // all of the last sandbox's changes
  bool has_ended_ = false;  // and not because the agent asked

  std::string id_;
  std::optional<api::Request> hold_;  // the pool ends the sandbox when this closes, even after SIGKILL
  std::jthread renewal_;
  int made_ = 0;
  Notes live_notes_;
  std::unique_ptr<LiveMounts> live_;
};

}  // namespace mayfly::cli
