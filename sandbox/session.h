// A sandbox that outlives the request that started it, shared by the threads that use it.
#pragma once

#include <set>

#include "sandbox/lifetime.h"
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
  std::string image;
  std::string started_from;
  std::string workdir;
  std::string log;
  Limits limits;
  std::size_t secrets = 0;
  Clock::time_point started = Clock::now();
  Deadline deadline;
};

class Session final : public Lifetime {
 public:
  struct Started {
    std::shared_ptr<Session> session;
    Result<> claimed;  // after a failure the session is ending, and its log says why
  };

  // The caller must then have a thread call run_to_end(). Lines for the user go to notes(), so
  // `options.notify` is not used.
  static Result<Started> start(const Host& host, SandboxPlan plan, StartOptions options);

  Session(std::unique_ptr<Sandbox> sandbox, SessionInfo info, std::shared_ptr<Notes> notes, Events events);

  const SessionInfo& info() const { return info_; }
  Notes& notes() { return *notes_; }

  // The sandbox, held as by hold(). Fails with ErrorKind::not_found once it is ending.
  Result<std::shared_ptr<Sandbox>> use(Purpose purpose = Purpose::task);

 private:
  void kill_vm() override { sandbox_->machine().kill(); }
  Failure explain_death() override { return sandbox_->machine().explain({"the VM ended early"}); }
  FinalReport finish(const Result<Outcome>& outcome) override;
  void release() override { sandbox_.reset(); }

  std::unique_ptr<Sandbox> sandbox_;
  const SessionInfo info_;
  const std::shared_ptr<Notes> notes_;
};

}  // namespace mayfly
