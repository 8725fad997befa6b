// The modern virtio-mmio transport (virtio 1.2, section 4.2).
// vCPU threads use the registers, while one event loop's thread serves the device.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "devices/virtio_device.h"

namespace mayfly::devices {

inline constexpr std::uint64_t queue_notify_offset = 0x50;

// Snapshots store these bytes.
struct MmioRegisters {
  std::uint64_t driver_features = 0;
  std::uint32_t status = 0;
  std::uint32_t device_features_page = 0;
  std::uint32_t driver_features_page = 0;
  std::uint32_t selected_queue = 0;
  std::array<QueueState, 3> queues{};
};

struct VirtioState {
  std::uint32_t type = 0;
  MmioRegisters registers;
  std::uint32_t interrupt_status = 0;
  std::uint32_t config_generation = 0;
  std::string config_space;
  std::string device;
};

class VirtioMmio {
 public:
  static Result<std::unique_ptr<VirtioMmio>> create(std::unique_ptr<VirtioDevice> device, GuestMemory memory,
                                                    EventLoop& loop);

  // Two eventfds. The first is signalled when the driver notifies any queue, the second to interrupt the
  // guest.
  int notify_event() const { return notify_.get(); }
  int interrupt_event() const { return interrupt_.get(); }

  void read(std::uint64_t offset, std::span<char> data);
  void write(std::uint64_t offset, std::string_view data);

  // Changes the device from any thread, and tells the driver if its configuration now differs.
  void reconfigure(const std::function<void()>& change);

  // For the event loop's thread, before each of its waits. Serves a request that a rate limiter held and
  // whose time has come. Returns when the next such is due, which is as long as the thread may wait.
  Deadline serve_held_requests();

  VirtioState save();
  Result<> restore(const VirtioState& state);
  Counters counters();

 private:
  VirtioMmio(std::unique_ptr<VirtioDevice> device, GuestMemory memory);

  std::uint32_t read_register(std::uint64_t offset) const;
  void write_register(std::uint64_t offset, std::uint32_t value);
  void write_queue_register(std::uint64_t offset, std::uint32_t value);
  void set_status(std::uint32_t status);
  bool features_are_acceptable() const;
  bool is_live() const;
  bool start_queues();
  void ask_for_reset();
  void announce_config_change();
  void interrupt(std::uint32_t cause);
  void serve();

  const std::unique_ptr<VirtioDevice> device_;
  const std::uint32_t type_;
  const bool serves_on_vcpu_;
  const std::uint64_t offered_features_;
  Fd notify_;
  Fd interrupt_;
  EventLoop::Watch watch_;

  // Outside the lock, so that a slow request never stalls a vCPU in its interrupt handler.
  std::atomic<std::uint32_t> interrupt_status_ = 0;

  std::mutex mutex_;
  MmioRegisters registers_;
  std::vector<Virtqueue> queues_;
  std::uint32_t config_generation_ = 0;
  bool was_reset_ = false;  // since the device was last served
};

}  // namespace mayfly::devices
