// The device's side of a split virtqueue (virtio 1.2, section 2.7). All that it reads is hostile.
#pragma once

#include <cstdint>

#include "devices/buffers.h"
#include "devices/guest_memory.h"

namespace mayfly::devices {

inline constexpr std::uint16_t max_queue_size = 256;

inline constexpr std::uint64_t feature_indirect_descriptors = std::uint64_t{1} << 28;
inline constexpr std::uint64_t feature_event_index = std::uint64_t{1} << 29;
inline constexpr std::uint64_t feature_version_1 = std::uint64_t{1} << 32;

struct Descriptor {
  static constexpr std::uint16_t has_next = 1, is_writable = 2, is_indirect = 4;

  GuestAddress address;
  std::uint32_t size;
  std::uint16_t flags;
  std::uint16_t next;
};

// What the driver set up and how far the device has come. Snapshots store these bytes.
struct QueueState {
  GuestAddress descriptors{};
  GuestAddress available{};
  GuestAddress used{};
  std::uint32_t size = max_queue_size;
  std::uint32_t ready = 0;
  std::uint16_t next_available = 0;
  std::uint16_t next_used = 0;
  std::uint32_t reserved = 0;
};

struct Chain {
  std::uint16_t head = 0;
  Buffers readable;
  Buffers writable;
};

class Virtqueue {
 public:
  explicit Virtqueue(GuestMemory memory) : memory_(memory) {}

  // False unless the size is a power of two and the rings are aligned and wholly in RAM.
  bool start(const QueueState& state, std::uint64_t features);
  const QueueState& state() const { return state_; }

  // The next request, valid until the next call. Null if there is none, in which case the driver
  // has been asked to notify, or if the queue is broken.
  Chain* pop();

  // For a device that writes to no buffer. They then stay out of the next Diff snapshot.
  void leave_buffers_unwritten() { writes_buffers_ = false; }

  // Gives a chain back. The driver sees it after publish().
  void push(const Chain& chain, std::size_t written);

  // Forgets the last `count` pops, and the pushes of the same chains if there were any.
  void undo_pops(std::uint16_t count);

  // Returns whether the driver wants an interrupt for what has been pushed since the last call.
  bool publish();

  // Returns the available ring's index, which moves when the driver adds a buffer, and asks the driver to
  // notify us when it adds the next.
  std::uint16_t watch_available_index();

  // A broken queue yields nothing more until the driver resets the device.
  void mark_broken() { broken_ = true; }
  bool broken() const { return broken_; }

 private:
  bool gather(std::uint16_t head);
  bool append(const Descriptor& descriptor, bool& seen_writable);

  GuestMemory memory_;
  QueueState state_;
  std::span<char> descriptors_;
  std::span<std::uint16_t> available_;  // flags, index, ring, used_event
  std::span<std::uint16_t> used_;       // flags, index, ring of 4 words an entry, avail_event
  std::uint64_t features_ = 0;
  std::uint16_t published_ = 0;
  bool broken_ = false;
  bool writes_buffers_ = true;
  Chain chain_;
};

}  // namespace mayfly::devices
