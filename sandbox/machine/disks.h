// A sandbox's drives as the host sees them: the scratch disk, the rate of all, and whether the host has
// failed any.
#pragma once

#include <atomic>
#include <mutex>

#include "sandbox/machine/scratch.h"
#include "sandbox/machine/templates.h"

namespace mayfly {

// Any thread may call check(), cap_writes() and is_slowed().
class Disks {
 public:
  // `scratch` is empty unless the VM already has one. `image` is a name for messages.
  Disks(Machine& machine, Home home, const Limits& limits, std::string image, Fd scratch)
      : machine_(machine),
        home_(std::move(home)),
        limits_(limits),
        image_(std::move(image)),
        scratch_(std::move(scratch)) {}

  // Counts the scratch disk among those that the host has promised room for. Returns a warning if it is
  // short.
  Result<std::optional<std::string>> promise_room();
  // Makes sure that the VM has a scratch disk. `saved` is the one that a copy's VM has just been given, or
  // else empty.
  Result<> attach_scratch(Fd saved);
  int scratch() const { return scratch_.get(); }

  Result<> apply_rate();
  // A further bound on writes, from the pool. Empty takes it away.
  Result<> cap_writes(std::optional<std::uint64_t> rate);
  bool is_slowed() const { return is_slowed_; }
  // With the tasks stopped, a slow disk must not use up the time that the changes have to come out. The rate
  // is lifted while the token lives, or for good.
  std::shared_ptr<void> lift_rate_for_now();
  bool lift_rate();

  // Fails, for good, once the host has failed a read or write of any of the guest's disks. The guest may not
  // have noticed, so none of its files can be trusted.
  Result<> check();

  std::uint64_t used_bytes() const;
  void release();

 private:
  Result<> send_rates();

  Machine& machine_;
  const Home home_;
  const Limits limits_;
  const std::string image_;
  Fd scratch_;
  std::optional<DiskPromise> promise_;
  std::atomic<int> scratch_errnum_ = 0;
  std::mutex rate_mutex_;
  std::atomic<bool> is_slowed_ = false;  // by the sandbox's own limit
  bool is_lifted_ = false;
  std::optional<std::uint64_t> write_cap_;
};

}  // namespace mayfly
