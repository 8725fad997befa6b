// The pool itself: it admits a request, starts its session, and knows every session until that has ended.
#pragma once

#include <deque>

#include "pool/admission.h"
#include "pool/checkpoints.h"
#include "pool/images.h"
#include "pool/metrics.h"
#include "pool/warm_pool.h"
#include "sandbox/session/session.h"

namespace mayfly::pool {

// Prints a line on the pool's stderr, escaped.
void tell_operator(const std::string& line);

// For a sandbox that the pool ends at once, because no client will use it.
inline Outcome killed_outcome() { return {Reason::cancelled, 128 + SIGKILL}; }

// It must outlive every thread that it starts: destroy it only once it has drained.
class Pool {
 public:
  struct Request {
    Spec spec;
    std::optional<std::vector<std::string>> command;  // for a sandbox that runs only this; completed in place
    std::function<bool()> client_has_left;
    Timings timings;
    std::shared_ptr<const checkpoint::Checkpoint> origin;  // for a fork or a resume
    bool warns_of_room = true;
  };

  Pool(Host host, Config config);

  const Home& home() const { return host_.home; }
  const Install& install() const { return host_.install; }
  const Config& config() const { return config_; }
  Metrics& metrics() { return metrics_; }
  Ledger& ledger() { return ledger_; }
  Checkpoints& checkpoints() { return checkpoints_; }
  Images& images() { return images_; }

  Result<Session::Started> start(Request& request);

  // The steps of a start that a build takes too. allow() checks the spec against the ceilings, and
  // open_image() pulls the image if need be. A Room counts against both the tenant and the pool until its
  // last copy is destroyed.
  Result<> allow(Spec& spec) const;
  Result<rootfs::Image> open_image(const std::string& name, const std::string& tenant);
  struct Room {
    std::shared_ptr<void> of_tenant;
    Admission::Slot slot;
  };
  Result<Room> take_room(const Spec& spec);

  // Fails as `past_ceiling` if the change would take the sandbox past one.
  Result<> update(Session& session, const PolicyChange& change) const;

  // By id or name. Fails with ErrorKind::not_found, and says how the sandbox ended if that was lately.
  // A tenant finds only its own. The pool's own user, with no `tenant`, finds any by its id. A paused
  // sandbox is a `conflict`.
  Result<std::shared_ptr<Session>> find(const std::string& id, const std::string& tenant = "") const;

  // The same for a sandbox that lives, is paused, has lately ended, or has changes that wait.
  struct KnownLog {
    std::string sandbox;
    std::string path;
  };
  Result<KnownLog> log_of(const std::string& id, const std::string& tenant = "") const;

  // Oldest first.
  std::vector<std::shared_ptr<Session>> sessions() const;

  Gauges gauges();

  // Takes no new sandbox, and ends each one when its commands are done, or else at `finish_by`. It may be
  // called again with an earlier time. The event is signalled once none is left.
  // With `pause_on_stop`, a kept sandbox is paused in place of being ended. With `wait_on_stop`, a call ends
  // no sandbox unless its `finish_by` has already passed.
  void drain(Deadline finish_by, int drained_event);

  // After the drain: destroys the warm VMs.
  void close();

 private:
  struct EndedSession {
    std::string id;
    std::string name;
    std::string tenant;
    std::string log;
    Reason reason;
    Delivery delivery;
  };

  Result<std::shared_ptr<void>> reserve_name(const Spec& spec, const std::string& resumed);
  const EndedSession* find_ended(const std::string& id, const std::string& tenant) const;
  void remember_end(EndedSession ended);
  void count_event(LogEvent event, const Json& fields);
  void adopt(const std::shared_ptr<Session>& session, Admission::Slot slot, std::shared_ptr<void> room);
  void stop(const std::shared_ptr<Session>& session);
  void pause_for_stop(Session& session);
  void trim_own_logs();
  void retire(const SessionInfo& info, const FinalReport& report);

  const Host host_;
  const Config config_;
  Metrics metrics_;
  Ledger ledger_{host_.home, config_.capacity};
  Checkpoints checkpoints_{host_.home, config_.checkpoint_quota, ledger_};
  Images images_{host_, config_};
  Admission admission_;
  WarmPool warm_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Session>> sessions_;
  std::set<std::pair<std::string, std::string>> starting_names_;  // each is a tenant and a name
  std::deque<EndedSession> ended_;
  Deadline next_log_trim_ = after(std::chrono::hours(1));
  std::atomic<std::size_t> starting_ = 0;
  std::optional<Deadline> drain_deadline_;
  std::map<std::string, std::jthread> pausers_;  // by the sandbox's id
};

}  // namespace mayfly::pool
