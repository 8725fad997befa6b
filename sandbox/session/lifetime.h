// When a sandbox that many threads share comes to its end, and who is waited for. It knows nothing of
// VMs, so it is tested without one; a Session supplies the sandbox.
#pragma once

#include <condition_variable>
#include <stop_token>

#include "sandbox/execution.h"

namespace mayfly {

// Any thread may call these.
class Lifetime {
 public:
  // They are made before the sandbox is, because nothing may fail between its start and its owner.
  struct Events {
    static Result<Events> create();
    Fd asked;  // to end, or to look at the deadline again
    Fd ended;
  };

  enum class State { idle, running, ending };
  // Only a `task` keeps the sandbox from being idle; a `query` is otherwise the same. `alone` is a write-back
  // during which every new request waits, as for a pause or an end.
  enum class Purpose { task, query, write_back, alone };

  // How long commands get to notice that they are out of time, cancelled or without a VM.
  static constexpr Duration default_grace = std::chrono::seconds(20);

  // `death_event` becomes readable if the VM dies.
  Lifetime(Events events, Deadline deadline, int death_event, Duration grace = default_grace)
      : events_(std::move(events)), deadline_(deadline), death_event_(death_event), grace_(grace) {}
  virtual ~Lifetime() = default;

  State state() const;

  Deadline deadline() const;
  void move_deadline(Deadline deadline);

  // It ends once it has had no task and no connection for this long. Call it before run_to_end().
  void set_idle_timeout(std::optional<Duration> timeout) { idle_timeout_ = timeout; }

  // The sandbox does not end while a copy of the token lives. Null once it is ending. The holder of a
  // token for a task must heed stop_token(). A write-back is never cut short.
  std::shared_ptr<void> hold(Purpose purpose);
  std::stop_token stop_token() const;
  // For whoever holds it alone: stops the holders for tasks, and gives them the grace period to let go.
  void stop_holders();
  bool is_ending_as(Reason reason) const;

  // Tasks under way may go on until `finish_by`. The first outcome that is given stands.
  void ask_to_end(const Result<Outcome>& outcome, Deadline finish_by = {});

  // The same, for a sandbox's one command, whose outcome overrules any other. Call it while holding a token.
  void conclude(const Result<Outcome>& outcome);

  // Ends it by killing the VM now, with whatever it has not written back.
  void abandon();

  // While the token lives, for `longest` at most, the VM of a sandbox that has ended is left standing.
  // On a host with few CPUs, tearing it down would hold up the answer to the client.
  std::shared_ptr<void> delay_teardown(Duration longest);

  FinalReport wait_for_end();

  // Readable once wait_for_end() would not wait.
  int end_event() const { return events_.ended.get(); }

  // One thread calls this. It waits for the deadline, the idle timeout, the VM's death or ask_to_end(), and
  // then ends the sandbox. `on_end` is called before anyone else learns of the end.
  void run_to_end(const std::function<void(const FinalReport&)>& on_end);

 protected:
  bool is_abandoned() const;

  // The last time at which it had a connection that holds no token.
  virtual Clock::time_point last_connected() const { return {}; }

  virtual void kill_vm() = 0;
  virtual Failure explain_death() = 0;
  virtual FinalReport finish(const Result<Outcome>& outcome) = 0;

  // Called last, when no other of these can be called any more.
  virtual void release() = 0;

 private:
  Deadline end_if_idle();
  void wait_for_cause();
  bool stop_and_wait(std::unique_lock<std::mutex>& lock);
  Result<Outcome> wait_for_holders();

  const Events events_;
  Deadline deadline_;  // under the mutex
  const int death_event_;
  const Duration grace_;
  std::optional<Duration> idle_timeout_;

  mutable std::mutex mutex_;
  std::stop_source stop_;
  std::condition_variable changed_;
  std::size_t tasks_ = 0;  // queries among them
  std::size_t uses_ = 0;   // the tasks alone
  Clock::time_point last_used_ = Clock::now();
  std::size_t write_backs_ = 0;
  bool is_held_alone_ = false;
  bool is_abandoned_ = false;
  std::optional<Result<Outcome>> outcome_;  // set once it is ending
  Deadline finish_by_ = no_deadline;
  Duration teardown_delay_{};
  std::optional<FinalReport> report_;
};

const char* name_of(Lifetime::State state);

}  // namespace mayfly
