// A sandbox's life: a ready VM is claimed for one task, runs its commands, gives its changes back and
// is destroyed. sandbox/start.h makes one.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>

#include "agent/session_protocol.h"
#include "rules/rule_change.h"
#include "sandbox/agent_channel.h"
#include "sandbox/checkpoint/lineage.h"
#include "sandbox/clock_sync.h"
#include "sandbox/disk_promise.h"
#include "sandbox/egress/guest_lookups.h"
#include "sandbox/execution.h"
#include "sandbox/final_report.h"
#include "sandbox/mounts.h"
#include "sandbox/ports.h"
#include "sandbox/records.h"
#include "sandbox/templates.h"
#include "sandbox/watchdog.h"

namespace mayfly {

// One command, on top of the sandbox's own settings.
struct ExecRequest {
  std::vector<std::string> argv;
  std::vector<std::string> env;
  std::string workdir;
  bool input = false;
  std::optional<agent::WindowSize> terminal;
  bool keep_children = false;
  std::optional<Duration> timeout;  // the sandbox's deadline holds anyway
  std::string user;
  bool detached = false;  // its output stays in the guest, for attach()
  bool awaits_reader = false;
  std::string context;  // makes it a cell of Python, whose code is its input
};

// What `mayfly update` changes.
struct PolicyChange {
  std::optional<Duration> timeout;  // from now
  rules::RuleChange rules;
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

  // Gives the VM its disks, network and identity, and starts the clock.
  Result<> claim(const Host& host);

  const std::string& id() const { return id_; }
  const Spec& spec() const { return spec_; }  // as it was at the start
  const std::string& started_from() const { return started_from_; }
  const std::string& workdir() const { return workdir_; }
  const std::string& log_path() const { return log_->path(); }
  const std::string& user() const { return user_; }
  Deadline deadline() const { return deadline_; }
  Duration lifetime() const { return std::chrono::duration_cast<Duration>(deadline() - claimed_at_); }
  Ports& ports() { return ports_; }
  const checkpoint::Descent& descent() const { return descent_; }
  Machine& machine() { return *machine_; }
  Mounts& mounts() { return *mounts_; }
  // Why a request to the guest failed: a pause, the VM's end, or else `symptom` itself.
  Failure explain(const Error& symptom);

  // Its stop is requested when the deadline passes. Only for a sandbox that was claimed.
  std::stop_token expiry() const { return watchdog_->expiry(); }

  // The network's rules as they are now.
  EgressSpec egress_rules();

  // Applies all of it, or nothing if it is refused. The caller has checked it against any ceilings.
  Result<> update(const PolicyChange& change);

  // Sends a request on a connection of its own. Fails while nothing may cross, since the log cannot be
  // written.
  Result<std::unique_ptr<AgentChannel>> ask_agent(agent::Kind kind, std::string_view payload);

  // Counts bytes against --max-output. Returns how many of them may pass; any fewer ends their command.
  std::size_t admit_output(std::size_t size);
  void note_too_much_output();

  Result<std::shared_ptr<Execution>> start(const ExecRequest& request);

  // Waits for a started command, enforcing --max-output and logging limits as they are hit.
  Result<Outcome> wait(Execution& execution, const OutputSink& sink);

  // Each logs the file with its hash. `next` returns nothing at the end.
  Result<> get_file(const std::string& path, const std::function<Result<>(std::string_view)>& take);
  Result<> put_file(const agent::PutFile& file, const std::function<Result<std::string>()>& next);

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

  // Fails, for good, once the host has failed a read or write of any of the guest's disks. The guest may
  // not have noticed, so none of its files can be trusted.
  Result<> check_disks();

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
  Result<> announce_network(int channel, agent::Kind kind, std::string_view payload);
  agent::Network offer_network();
  Result<> change_rules(const EgressSpec& rules);
  void sync_on_a_timer(const std::stop_token& stop);
  Result<Fd> open_request(agent::Kind kind, std::string_view payload, Deadline deadline);
  void hit(const std::string& limit, std::string_view reported_by, const std::string& line);
  void guest_hit(agent::Limit limit);
  Deadline stream_deadline() const;

  // In ending.cpp.
  void stop_tasks();
  std::shared_ptr<void> lift_disk_rate();
  WritebackReport secure_at_any_cost(const Ending& ending);

  // In saving.cpp.
  checkpoint::Record make_record(const checkpoint::SaveRequest& request);
  Result<checkpoint::Saved> write_checkpoint(const checkpoint::Store& store,
                                             const std::shared_ptr<checkpoint::Checkpoint>& draft,
                                             const checkpoint::ListCommands& list_commands);
  Result<checkpoint::Keys> capture(checkpoint::Checkpoint& draft,
                                   const checkpoint::ListCommands& list_commands);
  Result<checkpoint::Keys> collect_keys(checkpoint::Contents& contents);
  Result<> go_on();
  void descend_from(std::shared_ptr<const checkpoint::Checkpoint> origin);
  Result<Fd> wake(const agent::Network& network);

  std::string id_;
  Spec spec_;
  std::string started_from_;
  Notify notify_;
  std::vector<std::string> image_env_;
  std::vector<std::string> own_env_;  // the caller's, which wins over the network's
  std::string workdir_;
  std::string user_;
  Clock::time_point started_;
  Clock::time_point claimed_at_;
  std::atomic<Deadline> deadline_;
  std::unique_ptr<BoundaryLog> log_;
  std::unique_ptr<Mounts> mounts_;
  std::mutex network_mutex_;  // for the next three, which update() changes
  std::unique_ptr<Egress> egress_;
  EgressSpec egress_rules_;
  std::string trusted_roots_;  // those that the guest has been given
  std::mutex update_mutex_;
  GuestLookups guest_lookups_;
  Home home_;
  Install install_;
  rootfs::Image image_;
  checkpoint::Descent descent_;
  checkpoint::Lineage lineage_;  // under update_mutex_, like the next
  Duration timeout_{};           // as it was last set, which a copy inherits
  std::uint64_t agent_protocol_ = agent::protocol_version;

  Fd scratch_;
  std::optional<DiskPromise> disk_promise_;
  std::atomic<int> scratch_errnum_ = 0;
  std::unique_ptr<Machine> machine_;
  ClockSync clock_sync_;
  std::optional<Watchdog> watchdog_;
  std::atomic<bool> disk_is_slowed_ = false;
  Fd claim_channel_;
  bool is_kept_ = false;
  bool claimed_ = false;
  std::atomic<std::uint64_t> output_bytes_ = 0;
  std::mutex hits_mutex_;
  std::set<std::string> hits_;
  Ports ports_;
  std::jthread sync_timer_;
};

}  // namespace mayfly
