// A sandbox's life: a ready VM is claimed for one task, runs its commands, gives its changes back and
// is destroyed. sandbox/start.h makes one.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>

#include "sandbox/clock_sync.h"
#include "sandbox/disk_promise.h"
#include "sandbox/egress/guest_lookups.h"
#include "sandbox/execution.h"
#include "sandbox/final_report.h"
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
};

// Refuses what this host cannot enforce. Returns warnings about what it enforces less tightly.
Result<std::vector<std::string>> check_enforceable(const Host& host, const Spec& spec);

// Many threads may run commands and move files at once. finish() comes after all have returned.
class Sandbox {
 public:
  struct Parts {
    Spec spec;
    ReadyMachine vm;
    std::unique_ptr<Workspace> workspace;  // prepared under the VM's id
    std::vector<std::string> command;      // for the log
    Notify notify;
    std::unique_ptr<Egress> egress;  // null if no host is allowed
  };

  // Starts the log. From here on, finish() ends it.
  static Result<std::unique_ptr<Sandbox>> create(const Host& host, const rootfs::Image& image, Parts parts);

  // Gives the VM its disks, network and identity, and starts the clock.
  Result<> claim(const Host& host);

  const std::string& id() const { return id_; }
  const Spec& spec() const { return spec_; }
  const std::string& started_from() const { return started_from_; }
  const std::string& workdir() const { return workdir_; }
  const std::string& log_path() const { return log_->path(); }
  Deadline deadline() const { return deadline_; }
  Machine& machine() { return *machine_; }

  Result<std::shared_ptr<Execution>> start(const ExecRequest& request);

  // Waits for a started command, enforcing --max-output and logging limits as they are hit.
  Result<Outcome> wait(Execution& execution, const OutputSink& sink);

  // Each logs the file with its hash. `next` returns nothing at the end.
  Result<> get_file(const std::string& path, const std::function<Result<>(std::string_view)>& take);
  Result<> put_file(const agent::PutFile& file, const std::function<Result<std::string>()>& next);

  // Writes the changes to :rw mounts back now.
  WritebackReport sync();

  // Fails, for good, once the host has failed a read or write of any of the guest's disks. The guest may
  // not have noticed, so none of its files can be trusted.
  Result<> check_disks();

  // A connection on which the agent streams the changed root, for building an image.
  Result<Fd> open_root_stream();

  // Stops the tasks, writes back, kills the VM and ends the log. Call it once.
  // Teardown::later leaves the kill to the destructor, so that the caller can answer its client first.
  enum class Teardown { now, later };
  FinalReport finish(const Result<Outcome>& outcome, Teardown teardown = Teardown::now);

  BoundaryLog& log() { return *log_; }

 private:
  Result<> begin_log(const Host& host, const rootfs::Image& image, const std::vector<std::string>& command);
  Result<agent::Network> attach_network();
  Result<Fd> open_request(agent::Kind kind, std::string_view payload, Deadline deadline);
  void hit(const std::string& limit, std::string_view reported_by, const std::string& line);
  void guest_hit(agent::Limit limit);
  void stop_tasks();
  void lift_disk_rate();

  std::string id_;
  Spec spec_;
  std::string started_from_;
  Notify notify_;
  std::vector<std::string> env_;
  std::string workdir_;
  std::string user_;
  Clock::time_point started_;
  Deadline deadline_;
  std::unique_ptr<BoundaryLog> log_;
  std::unique_ptr<Workspace> workspace_;
  std::unique_ptr<Egress> egress_;
  GuestLookups guest_lookups_;
  Home home_;
  Fd scratch_;
  std::optional<DiskPromise> disk_promise_;
  std::atomic<int> scratch_errnum_ = 0;
  std::unique_ptr<Machine> machine_;
  ClockSync clock_sync_;
  std::optional<Watchdog> watchdog_;
  std::atomic<bool> disk_is_slowed_ = false;
  Fd claim_channel_;
  bool claimed_ = false;
  std::atomic<std::uint64_t> output_bytes_ = 0;
  std::mutex hits_mutex_;
  std::set<std::string> hits_;
  std::mutex sync_mutex_;
  Writeback last_writeback_ = Writeback::complete;  // each one covers all that the earlier ones left
};

}  // namespace mayfly
