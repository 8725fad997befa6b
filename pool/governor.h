// Holds one tenant's live sandboxes to what the tenant may have of the disk and the CPUs.
//
// Scratch disks are sparse, and guests write to them without asking. So a thread watches how much they hold,
// and slows their writes as the sum nears max_disk, until they stall. Each tenant has its own thread, so that
// a VMM that does not answer delays no other tenant's.
#pragma once

#include <condition_variable>
#include <thread>

#include "pool/storage.h"
#include "sandbox/session/session.h"

namespace mayfly::pool {

// The rate at which each of `count` sandboxes may write, when they have `used` of `max_disk` and their disks
// have `unused` left. Empty if they need no bound.
std::optional<std::uint64_t> write_rate_for(std::uint64_t max_disk, std::uint64_t used, std::uint64_t unused,
                                            std::size_t count);

// Any thread may call these.
class Governor {
 public:
  Governor(std::string tenant, Storage& storage)
      : tenant_(std::move(tenant)), storage_(storage), thread_(std::bind_front(&Governor::run, this)) {}

  void set_max_disk(std::uint64_t bytes);

  void adopt(std::shared_ptr<Session> session);
  void retire(const std::string& id);

  // What the scratch disks may still take. Fails as `full` if that is too little for another.
  Result<std::uint64_t> disk_room();

  // A build's VMs are in no session, and cannot be slowed later. So until the token is destroyed, its scratch
  // disk counts as full, and it has a fixed part of the tenant's CPU weight.
  struct Build {
    unsigned cpu_weight = 0;
    std::shared_ptr<void> token;
  };
  Build add_build(std::uint64_t disk);

 private:
  struct Watched {
    std::shared_ptr<Session> session;
    std::uint64_t log_size = 0;  // as last reported to the storage; only the thread uses it
  };
  using All = std::vector<std::shared_ptr<Watched>>;

  All watched();
  std::uint64_t disk_used(const All& all) const;
  Failure disk_is_full() const;
  unsigned weight_for_each_of(std::size_t count) const;
  void wake();
  void run(const std::stop_token& stop);
  // Returns how long the next round can wait.
  Duration govern(const All& all);

  const std::string tenant_;
  Storage& storage_;
  std::atomic<std::uint64_t> max_disk_ = UINT64_MAX;
  std::atomic<std::uint64_t> reserved_ = 0;  // by builds
  std::atomic<unsigned> builds_weight_ = 0;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool has_changed_ = false;
  // A sandbox that has ended leaves its log, and may leave changes. So the storage is measured again and
  // again until this time.
  Deadline settled_at_;
  All watched_;
  std::jthread thread_;
};

}  // namespace mayfly::pool
