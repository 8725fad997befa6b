// A sandbox's life: a ready VM is claimed for one task, runs its commands, gives its changes back and
// is destroyed. This class keeps the order of those steps, and its parts do the work. sandbox/start.h makes
// one.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>

#include "agent/session_protocol.h"
#include "lib/rules/rule_change.h"
#include "sandbox/checkpoint/saver.h"
#include "sandbox/execution.h"
#include "sandbox/limit_hits.h"
#include "sandbox/machine/agent_channel.h"
#include "sandbox/machine/clock_sync.h"
#include "sandbox/machine/watchdog.h"
#include "sandbox/ports.h"
#include "sandbox/records.h"
#include "sandbox/task_request.h"

namespace mayfly {

// What `mayfly update` changes.
struct PolicyChange {
  bool only_renews_secrets() const {
    return !timeout && rules.allow_hosts.empty() && rules.allow_urls.empty() && rules.deny_hosts.empty();
  }

  std::optional<Duration> timeout;  // from now
  rules::RuleChange rules;
};

// What a pool allows a tenant's sandbox for now, beside its own limits.
struct HostShare {
  static constexpr std::uint64_t stalled_rate = 10;  // bytes a second
  static constexpr unsigned full_weight = 100;       // a cgroup's default

  unsigned cpu_weight = full_weight;
  std::optional<std::uint64_t> write_rate;
  bool stalls_network = false;
};

// Refuses what this host cannot enforce. Returns warnings about what it enforces less tightly.
Result<std::vector<std::string>> check_enforceable(const Host& host, const Spec& spec);

// Many threads may run commands and move files at once. finish() comes after all have returned.
class Sandbox {
 public:
  struct Parts {
    Spec spec;
    ReadyMachine vm;
    std::unique_ptr<Mounts> mounts;    // prepared under the VM's id
    std::vector<std::string> command;  // for the log
    Notify notify;
    std::unique_ptr<Egress> egress;                        // null if no host is allowed
    std::shared_ptr<const checkpoint::Checkpoint> origin;  // that the VM was loaded from, if it was
  };

  // Starts the log. From here on, finish() ends it.
  static Result<std::unique_ptr<Sandbox>> create(const Host& host, const rootfs::Image& image, Parts parts);

  // For create().
  Sandbox(const Host& host, rootfs::Image image, Parts parts, std::unique_ptr<BoundaryLog> log,
          std::unique_ptr<Ports> ports);

  // Gives the VM its disks, network and identity, and starts the clock.
  Result<> claim(const Host& host, bool warns_of_room);

  const std::string& id() const { return id_; }
  const Spec& spec() const { return spec_; }  // as it was at the start
  const std::string& started_from() const { return started_from_; }
  const std::string& workdir() const { return defaults_.workdir; }
  const std::string& log_path() const { return log_->path(); }
  const std::string& user() const { return defaults_.user; }
  Deadline deadline() const { return deadline_; }
  Duration lifetime() const { return std::chrono::duration_cast<Duration>(deadline() - claimed_at_); }
  Ports& ports() { return *ports_; }
  const checkpoint::CopyOrigin& copy_origin() const { return copy_origin_; }
  Machine& machine() { return *machine_; }
  Mounts& mounts() { return *mounts_; }
  LimitHits& limit_hits() { return limit_hits_; }
  // Why a request to the guest failed: a pause, the VM's end, or else `symptom` itself.
  Failure explain(const Error& symptom);

  // Its stop is requested when the deadline passes. Only for a sandbox that was claimed.
  std::stop_token expiry() const { return watchdog_->expiry(); }

  // Applies all of it, or nothing if it is refused. The caller has checked it against any ceilings.
  Result<> update(const PolicyChange& change);

  // For one thread at a time.
  void hold_to(const HostShare& share);
  std::uint64_t disk_used() const { return disks_.used_bytes(); }

  // Sends a request on a connection of its own. Fails while nothing may cross, since the log cannot be
  // written.
  Result<std::unique_ptr<AgentChannel>> ask_agent(agent::Kind kind, std::string_view payload);

  // One round, if the mounts are live. Returns false if some of the guest's changes could not come back.
  Result<bool> catch_up(Occasion occasion);

  Result<std::shared_ptr<Execution>> start(const ExecRequest& request);

  // Waits for a started command, enforcing --max-output and logging limits as they are hit.
  Result<Outcome> wait(Execution& execution, const OutputSink& sink);

  // For a remote client that is about to remove the sandbox: stops every task, and then syncs. Fails as
  // secure_changes() does.
  Result<Mounts::Synced> stop_and_sync(const workspace::StreamRequest& request);
  // Stops every task and makes the changes safe, for an end that was asked for. If this fails, the guest has
  // the only copy of some, and the sandbox goes on.
  Result<> secure_changes();

  // Saves the sandbox, which goes on, also if this fails. Only after a pause that succeeded does its VM stay
  // still, for the caller to end it.
  Result<checkpoint::Saved> save(const checkpoint::Store& store, const checkpoint::SaveRequest& request,
                                 const checkpoint::ListCommands& list_commands);

  // For a copy: takes over a detached command that was running when its parent was saved, under this id.
  Result<std::shared_ptr<Execution>> adopt(const checkpoint::SavedCommand& command, const std::string& id);

  Result<> check_disks() { return disks_.check(); }

  // A connection on which the agent streams the changed root, for building an image.
  Result<Fd> open_root_stream();

  struct Ending {
    bool leaves_vm = false;  // for the destructor to kill, so that the caller can answer its client first
    std::function<bool()> is_abandoned = [] { return false; };
    // Asked while there is no room for the changes, with the time that has passed so far.
    std::function<bool(Duration)> waits_for_room = [](Duration waited) {
      return waited < short_wait_for_room;
    };
  };
  static constexpr Duration short_wait_for_room = std::chrono::minutes(1);
  // Ends the network, secures the changes, kills the VM and ends the log. Call it once.
  FinalReport finish(const Result<Outcome>& outcome, const Ending& ending);

  BoundaryLog& log() { return *log_; }

 private:
  Result<> begin_log(const Host& host, const rootfs::Image& image, const std::vector<std::string>& command);
  void sync_on_a_timer(const std::stop_token& stop);
  Result<Fd> open_request(agent::Kind kind, std::string_view payload, Deadline deadline);
  Deadline stream_deadline() const;
  checkpoint::Record make_record(const checkpoint::SaveRequest& request);

  // In ending.cpp.
  void stop_tasks();
  WritebackReport secure_at_any_cost(const Ending& ending);

  const std::string id_;
  const Spec spec_;
  const std::string started_from_;
  const checkpoint::CopyOrigin copy_origin_;
  const bool is_kept_;
  const Notify notify_;
  const TaskDefaults defaults_;

  const Clock::time_point started_ = Clock::now();
  Clock::time_point claimed_at_;
  bool claimed_ = false;
  HostShare share_;
  std::atomic<Deadline> deadline_;
  std::mutex update_mutex_;  // one update or save at a time
  Duration timeout_;         // as it was last set, which a copy inherits

  // These are destroyed from the last to the first: the threads that use the VM, the VM, and then what it
  // used.
  std::unique_ptr<BoundaryLog> log_;
  LimitHits limit_hits_;
  std::unique_ptr<Mounts> mounts_;
  SandboxNetwork network_;
  Disks disks_;
  Saver saver_;
  std::unique_ptr<Machine> machine_;
  ClockSync clock_sync_;
  std::optional<Watchdog> watchdog_;
  Fd claim_channel_;
  std::unique_ptr<Ports> ports_;
  std::jthread sync_timer_;
};

}  // namespace mayfly
