// A sandbox that outlives the request that started it, shared by the threads that use it.
#pragma once

#include <set>

#include "sandbox/session/command_table.h"
#include "sandbox/session/lifetime.h"
#include "sandbox/start.h"

namespace mayfly {

// The lines that `mayfly run` would print on stderr, kept for the next answer. Any thread may call these.
class Notes {
 public:
  void add(const std::string& line);

  // Leaves out a line that it has had before. A guest can cause these, so only the first few are kept.
  void add_once(const std::string& line);

  std::vector<std::string> take();

 private:
  std::mutex mutex_;
  std::vector<std::string> lines_;
  std::set<std::string> said_;
};

// The facts of a session that never change, which can be read even after its sandbox is gone.
struct SessionInfo {
  std::string id;
  std::string name;
  std::string tenant;
  std::map<std::string, std::string> labels;
  std::string image;
  rootfs::ImageConfig image_config;
  std::optional<std::string> entrypoint;
  std::string started_from;
  std::string workdir;
  std::string log;
  Limits limits;
  std::size_t secrets = 0;
  Clock::time_point started = Clock::now();
  std::int64_t started_ns = unix_time_ns();
  Deadline first_deadline;
  bool runs_one_command = false;
  bool may_have_work = false;
  bool is_live = false;
  checkpoint::CopyOrigin copy_origin;
};

class Session final : public Lifetime, public std::enable_shared_from_this<Session> {
 public:
  static constexpr std::size_t max_detached = 64;
  static constexpr std::size_t max_readers = 96;
  static constexpr Duration long_wait_for_room = std::chrono::hours(24);

  struct Started {
    std::shared_ptr<Session> session;
    Result<> claimed;  // after a failure the session is ending, and its log says why
  };

  // The caller must then have a thread call run_to_end(). Lines for the user go to notes(), so
  // `options.notify` is not used.
  static Result<Started> start(const Host& host, SandboxPlan plan, StartOptions options);

  Session(std::unique_ptr<Sandbox> sandbox, SessionInfo info, std::shared_ptr<Notes> notes, Events events,
          Quota::Take background);

  const SessionInfo& info() const { return info_; }
  Notes& notes() { return *notes_; }

  // Whether a client has tied the sandbox's life to its connection.
  std::atomic<bool> is_held = false;
  // Whether its owner wants to stop, and so cannot wait long for room for the changes.
  std::atomic<bool> is_hurried = false;
  // Called when such a wait begins. Set it before run_to_end().
  std::function<void()> on_lack_of_room;

  // The sandbox, held as by hold(). Fails with ErrorKind::not_found once it is ending.
  Result<std::shared_ptr<Sandbox>> use(Purpose purpose = Purpose::task);
  Failure refuse_as_ending() const;

  Result<Mounts::Synced> sync(const workspace::StreamRequest& request, bool merges = false);
  // Ends the sandbox once its changes are safe. If they cannot be made so, this fails, and the sandbox lives
  // on with its commands stopped.
  Result<FinalReport> end();
  // The first half of that, for a remote client, which has its own part to do.
  Result<Mounts::Synced> stop_and_sync(const workspace::StreamRequest& request);

  // From the start to the deadline as it is now.
  Duration lifetime() const;

  Result<> update(const PolicyChange& change);

  // After a pause that succeeded, the session is ending.
  Result<checkpoint::Saved> save(const checkpoint::Store& store, const checkpoint::SaveRequest& request);

  // For the pool's own thread. They neither wait for a write-back nor count as a use. Once the sandbox is
  // ending, they change nothing and give the last figure.
  std::uint64_t disk_used();
  void hold_to(const HostShare& share);
  // Tells the user, and the log, that the tenant's limit of this name is slowing the sandbox.
  void note_limit(const char* limit, const std::string& line);

  CommandTable& commands() { return commands_; }

  // These two are Sandbox::start() and Sandbox::wait(), for a command that others can find in commands().
  Result<std::shared_ptr<TrackedCommand>> launch(Sandbox& sandbox, ExecRequest request);
  Result<Outcome> follow(Sandbox& sandbox, TrackedCommand& command, const OutputSink& sink);

  // Starts a command that a thread of its own follows. Returns once it runs, or has failed to.
  Result<std::shared_ptr<TrackedCommand>> detach(const ExecRequest& request,
                                                 std::optional<std::string> input);

  // Room for one reader of a command's output, or of changes to files.
  Quota& readers() { return readers_; }

  // The names of the Python contexts.
  Result<std::vector<std::string>> contexts(Sandbox& sandbox);
  Result<> drop_context(Sandbox& sandbox, const std::string& name);

 private:
  Clock::time_point last_connected() const override { return sandbox_->ports().last_used(); }
  void kill_vm() override { sandbox_->machine().kill(); }
  Failure explain_death() override { return sandbox_->machine().explain({"the VM ended early"}); }
  FinalReport finish(const Result<Outcome>& outcome) override;
  Result<> take_up_commands(const std::vector<checkpoint::SavedCommand>& commands);
  void follow_in_background(std::shared_ptr<Sandbox> sandbox, Quota::Room room,
                            const std::shared_ptr<TrackedCommand>& command, std::optional<std::string> input);
  void note_context_user(const Sandbox& sandbox, const CommandFacts& cell);
  // Returns its user, as contexts_ has it.
  Result<std::string> make_room_for_context(Sandbox& sandbox, const std::string& name);
  void release() override { sandbox_.reset(); }

  std::unique_ptr<Sandbox> sandbox_;
  const SessionInfo info_;
  const std::shared_ptr<Notes> notes_;
  std::atomic<bool> lacks_room_ = false;
  CommandTable commands_;
  Quota detached_;
  Quota readers_{max_readers, "readers of output and watches of files"};
  std::mutex update_mutex_;
  std::mutex share_mutex_;  // for the next three
  bool is_finishing_ = false;
  std::uint64_t disk_used_ = 0;
  std::set<std::string> noted_limits_;
  std::mutex contexts_mutex_;
  // Those that are known to have room, each with its user if that is not the sandbox's.
  std::map<std::string, std::string> contexts_;
};

}  // namespace mayfly
