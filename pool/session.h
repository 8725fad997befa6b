// One claimed sandbox, shared by the requests that use it and ended once, by a thread of its own.
#pragma once

#include <condition_variable>
#include <set>
#include <stop_token>

#include "sandbox/sandbox.h"

namespace mayfly::pool {

// The lines that `mayfly run` would print on stderr, kept for the next answer. Any thread may call these.
class Notes {
 public:
  void add(const std::string& line);

  // Says nothing that it has said before, and falls silent after a while.
  void add_once(const std::string& line);

  std::vector<std::string> take();

 private:
  std::mutex mutex_;
  std::vector<std::string> lines_;
  std::set<std::string> said_;
};

// What may be known of a sandbox without holding it up.
struct Profile {
  std::string id;
  std::string image;
  std::string started_from;
  std::string workdir;
  std::string log;
  Limits limits;
  std::size_t secrets = 0;
  Clock::time_point started = Clock::now();
  Deadline deadline;
};

struct End {
  Ending ending;
  std::optional<Error> error;
  std::vector<std::string> notes;
};

class Session {
 public:
  // The sandbox does not end while a copy of this lives. Its holder must heed stop_token().
  using Use = std::shared_ptr<Sandbox>;
  enum class Purpose { task, write_back };

  Session(std::unique_ptr<Sandbox> sandbox, Profile profile, std::shared_ptr<Notes> notes, Fd asked,
          Fd ended);

  const Profile& profile() const { return profile_; }
  Notes& notes() { return *notes_; }
  const char* state() const;

  // Refuses with 404 once the sandbox is ending.
  Result<Use> use(Purpose purpose = Purpose::task);
  std::stop_token stop_token() const { return stop_.get_token(); }

  // Work under way may go on until `patience`. The first outcome that is given stands.
  void ask_to_end(const Result<Outcome>& outcome, Deadline patience = {});

  // The same, for a sandbox's one command, whose outcome overrules any other. Call it while holding a use.
  void conclude(const Result<Outcome>& outcome);

  // Kills the VM now, with whatever it has not written back.
  void abandon();

  // While the token lives, for a moment at most, the finished VM is left standing: on a small host,
  // tearing it down would take the CPU from the answer.
  std::shared_ptr<void> delay_teardown();

  End wait_for_end();

  // Readable once wait_for_end() would not wait.
  int end_event() const { return ended_.get(); }

  // Returns when the VM is gone: after its lifetime, its death or ask_to_end(). `on_end` is called
  // before anyone else learns of the end.
  void keep(const std::function<void(const End&)>& on_end);

 private:
  void wait_for_cause();
  Result<Outcome> wait_for_users();

  std::unique_ptr<Sandbox> sandbox_;
  const Profile profile_;
  const std::shared_ptr<Notes> notes_;
  const Fd asked_;
  const Fd ended_;
  std::stop_source stop_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t tasks_ = 0;
  std::size_t write_backs_ = 0;
  bool teardown_delayed_ = false;
  std::optional<Result<Outcome>> outcome_;  // set once it is ending
  Deadline patience_ = no_deadline;
  std::optional<End> end_;
};

}  // namespace mayfly::pool
