// The host's side of one command in a guest. The agent may lie: every wait here has a deadline, and
// nothing it sends is kept.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "agent/protocol.h"
#include "lib/base/sha256.h"
#include "workspace/outcome.h"

namespace mayfly {

enum class Reason { exit, signal, timeout, memory, cancelled, error, paused, idle };
const char* name_of(Reason reason);

inline constexpr int timeout_status = 124;
inline constexpr int failure_status = 125;

struct Outcome {
  Reason reason = Reason::exit;
  int exit_code = 0;
  std::string complaint;  // why the command could not be run; the guest's words
};

enum class Stream { output, errors, results };  // only a cell of Python has results

// Waits for its reader no longer than `limit` allows, and then fails as wait_for() does. Any other failure
// cancels the command.
using OutputSink = std::function<Result<>(Stream stream, std::string_view bytes, const WaitLimit& limit)>;

// One thread calls wait(). Any other may feed, steer and cancel the command meanwhile.
class Execution {
 public:
  static Result<std::shared_ptr<Execution>> start(Fd channel, agent::Kind kind, const agent::Exec& request,
                                                  Deadline deadline, std::string id = "");

  // Follows a detached command that a copy has inherited. The channel has carried the `adopt` request.
  static Result<std::shared_ptr<Execution>> adopt(Fd channel, std::string id,
                                                  std::vector<std::string> command, int pid,
                                                  Deadline deadline);

  using LimitHandler = std::function<void(agent::Limit)>;
  using LookupHandler = std::function<void(const agent::Lookup&)>;

  // Passes output on until the command ends. Fails if the guest dies or breaks the protocol.
  Result<Outcome> wait(const OutputSink& sink, const LimitHandler& on_limit,
                       const LookupHandler& on_lookup = {});

  // Waits while the task is not reading. Fails once the command has ended.
  Result<> send_input(std::string_view bytes);
  void end_input();
  void resize(agent::WindowSize window);

  // Sends the task this signal and, two seconds later, kills it. It counts as ended by the signal.
  void cancel(int signal);

  // Kills the task as if its own time had run out.
  void expire() { cancel(expiry); }

  // Only sends the signal, to the task's process group.
  Result<> signal(int number);

  // For a command of the agent's table. Its id in the guest; 0 if it ended, or the deadline came, with none.
  int await_pid(Deadline deadline);

  const std::string& id() const { return id_; }
  const std::vector<std::string>& command() const { return command_; }
  bool is_detached() const { return is_detached_; }
  Deadline deadline() const { return deadline_; }
  Clock::time_point started() const { return started_; }

  // All the input that was sent. Only for after wait().
  const ByteTally& input() const { return input_; }

  std::string record;  // its `exec` record, which the thread that waits for it sets

 private:
  struct Progress;

  static constexpr int expiry = -1;  // in place of a signal

  Result<> send(agent::Kind kind, std::string_view payload = {});
  Result<Outcome> pump(const OutputSink& sink, const LimitHandler& on_limit, const LookupHandler& on_lookup);
  WaitLimit limit_of(const Progress& progress) const;
  Result<agent::Frame> next_frame(Progress& progress);
  void deliver(const agent::Frame& frame, const OutputSink& sink, Progress& progress);
  bool escalate(Progress& progress);

  std::string id_;
  std::vector<std::string> command_;
  bool is_cell_ = false;
  bool is_detached_ = false;
  Clock::time_point started_ = Clock::now();
  Fd channel_;
  Fd cancelled_;
  std::atomic<int> cancel_signal_ = 0;
  Deadline deadline_;
  std::timed_mutex send_mutex_;
  std::mutex state_mutex_;
  std::condition_variable state_changed_;
  std::size_t input_in_flight_ = 0;
  ByteTally input_;
  int pid_ = 0;
  bool ended_ = false;
};

// Sends all of a command's input and ends it. The thread returns once the command has ended, at the latest.
std::jthread feed_in_background(std::shared_ptr<Execution> execution, std::optional<std::string> input);

// How a sandbox ended.
struct FinalReport {
  Outcome outcome;  // its exit code is 125 if work was lost or the log is incomplete
  Delivery delivery;
  std::string record;              // the log's last line
  std::optional<Error> error;      // what went wrong, if the sandbox ended because something did
  std::vector<std::string> notes;  // a session's lines for the user that no client has taken yet
};

}  // namespace mayfly
