// The pool itself: it admits a request, finds it a VM, and knows every sandbox until that has ended.
#pragma once

#include <deque>

#include "pool/admission.h"
#include "pool/metrics.h"
#include "pool/session.h"
#include "pool/stock.h"

namespace mayfly::pool {

// Prints a line on the pool's stderr, escaped.
void tell_operator(const std::string& line);

// It must outlive every thread that it starts: destroy it only once it has drained.
class Pool {
 public:
  struct Order {
    Spec spec;
    std::optional<std::vector<std::string>> command;  // for a sandbox that runs only this; completed in place
    std::function<bool()> is_unwanted;                // whether the client left while it queued
    Timings timings;
  };

  struct Claimed {
    std::shared_ptr<Session> session;
    Result<> status;  // after a failure the session is ending, and its log says why
  };

  Pool(Host host, Config config);

  const Config& config() const { return config_; }
  Metrics& metrics() { return metrics_; }

  Result<Claimed> claim(Order& order);

  // Refuses with 404, and says how the sandbox ended if that was lately.
  Result<std::shared_ptr<Session>> find(const std::string& id) const;
  Result<std::string> log_of(const std::string& id) const;

  // Oldest first.
  std::vector<std::shared_ptr<Session>> sessions() const;

  Gauges gauges();

  // Takes no new sandbox, and ends each one when its commands are done or `patience` is up. It may be
  // called again with less patience. The event is signalled once none is left.
  void drain(Deadline patience, int drained_event);

  // After the drain: destroys the warm VMs.
  void close();

 private:
  struct Departed {
    std::string id;
    std::string log;
    std::string how;
  };

  Result<Sandbox::Parts> gather(Order& order, const rootfs::Image& image, const Notify& notify);
  void observe(std::string_view event, const Json& fields, Notes* denials);
  void adopt(const std::shared_ptr<Session>& session, Admission::Slot slot, std::shared_ptr<void> pause);
  void retire(const Profile& profile, const End& end);

  const Host host_;
  const Config config_;
  Metrics metrics_;
  Admission admission_;
  Stock stock_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Session>> sessions_;
  std::deque<Departed> departed_;
  std::atomic<std::size_t> starting_ = 0;
  std::optional<Deadline> drain_patience_;
};

}  // namespace mayfly::pool
