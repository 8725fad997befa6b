// virtio-net on a tap (virtio 1.2, section 5.1), with checksum and segmentation offloads and merged
// receive buffers.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "devices/virtio_device.h"

namespace mayfly::devices {

using MacAddress = std::array<std::uint8_t, 6>;

// In front of every frame, in the queues and on the tap alike.
struct NetHeader {
  std::uint8_t flags;
  std::uint8_t segmentation;
  std::uint16_t header_size;
  std::uint16_t segment_size;
  std::uint16_t checksum_start;
  std::uint16_t checksum_offset;
  std::uint16_t buffer_count;
};

namespace net_feature {
inline constexpr std::uint64_t checksum = 1 << 0, guest_checksum = 1 << 1, mtu = 1 << 3, mac = 1 << 5,
                               guest_tso4 = 1 << 7, guest_tso6 = 1 << 8, host_tso4 = 1 << 11,
                               host_tso6 = 1 << 12, merged_buffers = 1 << 15;
}  // namespace net_feature

// The TUN_F_ flags for what a driver with these features can receive.
unsigned tap_offloads(std::uint64_t features);

class Net final : public VirtioDevice {
 public:
  struct Options {
    std::optional<MacAddress> mac;
    std::optional<std::uint16_t> mtu;
    RateLimit rx_limit;  // on what the guest receives
    RateLimit tx_limit;
  };

  // A tap is non-blocking and carries a NetHeader. With none, the cable is out and frames are dropped.
  Net(const Options& options, Fd tap)
      : options_(options), next_tap_(std::move(tap)), rx_(options.rx_limit), tx_(options.tx_limit) {}
  void plug(Fd tap) { next_tap_ = std::move(tap); }
  void change_rate_limits(const RateLimit& rx_changes, const RateLimit& tx_changes);

  Identity identity() const override;
  std::string config_space() const override;
  bool serve(std::span<Virtqueue> queues, std::uint64_t features) override;
  void stop() override;

 private:
  // The largest IP packet, under Ethernet and VLAN headers.
  static constexpr std::size_t max_frame_size = sizeof(NetHeader) + 18 + 65535;

  void adopt_tap();
  void unplug();
  bool transmit(Virtqueue& queue);
  bool receive(Virtqueue& queue, std::uint64_t features);
  bool read_frame();
  bool deliver_frame(Virtqueue& queue, std::uint64_t features);

  Options options_;
  std::optional<Fd> next_tap_;
  Fd tap_;
  EventLoop::Watch watch_;
  std::optional<unsigned> offloads_;  // as last set on the tap
  bool tap_is_readable_ = false;
  Throttle rx_;
  Throttle tx_;

  // One frame waits here while the guest has too few buffers for it, or its rate limiter holds it.
  std::unique_ptr<std::array<char, max_frame_size + 1>> frame_;
  std::size_t frame_size_ = 0;
  bool frame_is_admitted_ = false;
  Buffers first_buffer_;
};

}  // namespace mayfly::devices
