// A guest's driver for one virtio-mmio device, written from the specification. Unit tests and fuzzers share
// it.
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "devices/virtio_mmio.h"

namespace mayfly::devices {

// A piece of a request: bytes for the device to read, or room for it to write.
struct Piece {
  std::string bytes;
  bool writable = false;
};
inline Piece room(std::size_t size) { return {std::string(size, '?'), true}; }

// The same bytes in two pieces.
std::vector<Piece> split_at(const Piece& piece, std::size_t at);

struct Completion {
  std::uint16_t head = 0;
  std::uint32_t size = 0;
  std::string room;  // all the writable pieces, joined

  std::string written() const { return room.substr(0, size); }
};

class Driver {
 public:
  static constexpr std::uint64_t every_feature = UINT64_MAX;
  static constexpr std::uint32_t negotiating = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;
  static constexpr std::uint32_t setting_up = negotiating | VIRTIO_CONFIG_S_FEATURES_OK;
  static constexpr std::uint32_t live = setting_up | VIRTIO_CONFIG_S_DRIVER_OK;

  // Each queue has 8 KiB for its rings. Buffers are taken in turn from the rest of RAM.
  static constexpr std::uint64_t descriptors_at(std::size_t queue) { return queue * 0x2000; }
  static constexpr std::uint64_t available_at(std::size_t queue) { return descriptors_at(queue) + 0x1000; }
  static constexpr std::uint64_t used_at(std::size_t queue) { return descriptors_at(queue) + 0x1400; }
  static constexpr std::uint64_t buffers_at = 0x6000;

  explicit Driver(std::unique_ptr<VirtioDevice> device, std::size_t ram_size = 4 << 20);

  VirtioMmio& transport() { return *transport_; }
  EventLoop& loop() { return *loop_; }
  std::span<char> ram() { return ram_; }
  WrittenPages& written() { return written_; }  // as the device has noted them

  std::uint32_t read(std::uint64_t offset);
  void write(std::uint64_t offset, std::uint32_t value);
  std::string config(std::size_t offset, std::size_t size);
  std::uint64_t offered_features();
  bool needs_reset() { return (read(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET) != 0; }

  // Resets the device and asks for exactly these features.
  void negotiate(std::uint64_t features);
  void set_up_queues(std::uint16_t size);

  // All of the above, with those of `wanted` that are offered; then the device is live.
  void start(std::uint64_t wanted = every_feature, std::uint16_t queue_size = max_queue_size);

  // Goes on as a restored clone: the same RAM, on a new device that is given this state.
  Result<> restore(std::unique_ptr<VirtioDevice> device, const VirtioState& state);

  // Makes a chain available, and notifies only if the device asked for that.
  std::uint16_t submit(std::size_t queue, const std::vector<Piece>& pieces, bool indirect = false);

  // The same for descriptors as they are, which go at the start of the table.
  void submit_raw(std::size_t queue, const std::vector<Descriptor>& table, std::uint16_t head = 0);

  std::optional<Completion> take(std::size_t queue);

  // Runs the device for enough turns to finish what a test has queued.
  void settle(int turns = 16);

  // submit(), settle() and take().
  std::optional<Completion> request(std::size_t queue, const std::vector<Piece>& pieces,
                                    bool indirect = false);

  // The causes of the interrupt, which is acknowledged; 0 if the line was not raised.
  std::uint32_t take_interrupt();

  // Whether the device's thread would sleep.
  bool is_idle();

  GuestAddress place(std::string_view bytes);
  std::uint16_t word(std::uint64_t address);
  void set_word(std::uint64_t address, std::uint16_t value);

 private:
  struct Queue {
    std::uint16_t next_descriptor = 0;
    std::uint16_t next_available = 0;
    std::uint16_t next_used = 0;
    std::map<std::uint16_t, std::vector<Descriptor>> chains;  // by head
  };

  void attach(std::unique_ptr<VirtioDevice> device);
  void put(std::uint64_t address, std::string_view bytes);
  void make_available(std::size_t queue, std::uint16_t head);

  std::vector<char> ram_;  // on the heap, so that ASan guards both its ends
  WrittenPages written_;
  std::unique_ptr<EventLoop> loop_;
  std::unique_ptr<VirtioMmio> transport_;
  std::array<Queue, 3> queues_;
  std::uint16_t queue_size_ = max_queue_size;
  bool uses_event_index_ = false;
  std::uint64_t next_buffer_ = buffers_at;
};

}  // namespace mayfly::devices
