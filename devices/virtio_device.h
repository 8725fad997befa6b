// What a virtio device does, apart from its transport.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "devices/rate_limiter.h"
#include "devices/virtqueue.h"
#include "lib/base/event_loop.h"

namespace mayfly::devices {

// Directions are the guest's: it receives what it reads from a drive.
struct Counters {
  std::uint64_t received_bytes = 0;
  std::uint64_t sent_bytes = 0;
  std::uint64_t failures = 0;  // failed requests, dropped frames, refused packets and broken queues
};

// The transport holds its lock around every call. serve() and stop() come only on the thread that
// runs the event loop, so they and the device's own handlers may use it.
class VirtioDevice {
 public:
  struct Identity {
    std::uint32_t type;
    std::uint64_t features;  // beside those that every device has
    std::size_t queue_count;
    bool serves_on_vcpu = false;  // also on the thread that notifies it, so it may not use the event loop
  };

  VirtioDevice() = default;
  VirtioDevice(const VirtioDevice&) = delete;
  VirtioDevice& operator=(const VirtioDevice&) = delete;
  virtual ~VirtioDevice() = default;

  virtual Identity identity() const = 0;
  virtual std::string config_space() const { return {}; }

  // Does a bounded amount of work, so that no guest can hold the thread. Returns whether more is left.
  virtual bool serve(std::span<Virtqueue> queues, std::uint64_t features) = 0;

  // Called while no driver is active, as after a reset: drop what belonged to it, and stop watching for work.
  virtual void stop() {}

  // The device's state for a snapshot, apart from its queues. restore() is not called if that was empty.
  virtual std::string save() const { return {}; }
  virtual bool restore(std::string_view /*saved*/) { return false; }

  const Counters& counters() const { return counters_; }

 protected:
  friend class VirtioMmio;

  // Whether its rate limits let a request go now. If not, serve() is called again when they will.
  bool admit(Throttle& throttle, std::uint64_t bytes, RateLimiter* shared = nullptr) {
    if (shared == nullptr && !throttle.limits()) return true;
    const auto due = throttle.hold(bytes, shared, Clock::now());
    if (due) wake_at_ = std::min(wake_at_.load(), *due);
    return !due;
  }

  EventLoop* loop_ = nullptr;
  std::function<void()> serve_now_;  // for the device's own handlers; may destroy their watches
  Counters counters_;

 private:
  std::atomic<Deadline> wake_at_ = no_deadline;
};

}  // namespace mayfly::devices
