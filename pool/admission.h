// Who gets a sandbox now, who waits a little, and who is turned away.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "pool/config.h"

namespace mayfly::pool {

// What the host could give a new guest without swapping, and without passing the limit of this
// process's cgroup.
std::uint64_t available_host_memory();

// The rest is for the VMMs, the proxies, the warm VMs and the cache of the guests' disks.
inline std::uint64_t memory_for_guests() { return available_host_memory() / 100 * 85; }

class Admission {
 public:
  // Room for one sandbox, until its last copy is destroyed.
  using Slot = std::shared_ptr<void>;

  struct Load {
    std::size_t sandboxes = 0;
    std::size_t queued = 0;
    std::uint64_t memory = 0;
  };

  explicit Admission(Capacity capacity, std::function<std::uint64_t()> available = available_host_memory)
      : capacity_(capacity), available_(std::move(available)) {}

  // First come, first served. Fails as `full` after the queue's time-out, and as `unavailable` once closed.
  Result<Slot> enter(std::uint64_t memory);

  // Lets no one else in. `on_empty` is called once the last slot is back, and must not call in here.
  void close(std::function<void()> on_empty);

  Load load() const;

 private:
  // Empty if there is room.
  std::string obstacle(std::uint64_t memory) const;
  void leave(std::uint64_t memory);

  const Capacity capacity_;
  const std::function<std::uint64_t()> available_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::uint64_t> queue_;
  std::size_t sandboxes_ = 0;
  std::uint64_t memory_ = 0;
  std::function<void()> on_empty_;
};

}  // namespace mayfly::pool
