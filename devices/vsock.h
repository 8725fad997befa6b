// virtio-vsock (virtio 1.2, section 5.10), with Unix sockets as the host's side.
#pragma once

#include <list>
#include <vector>

#include "devices/virtio_device.h"
#include "devices/vsock_connection.h"

namespace mayfly::devices {

inline constexpr std::size_t max_vsock_connections = 512;

// Leaves room for "_<port>" in a socket address.
inline constexpr std::size_t max_vsock_path_size = 96;

class Vsock final : public VirtioDevice {
 public:
  // The host connects through `listener`. The guest's connections to port N go to the socket
  // "<dial_path>_N", or are reset if `dial_path` is empty.
  Vsock(std::uint32_t guest_cid, Fd listener, std::string dial_path)
      : guest_cid_(guest_cid), listener_(std::move(listener)), dial_path_(std::move(dial_path)) {}

  Identity identity() const override;
  std::string config_space() const override;
  bool serve(std::span<Virtqueue> queues, std::uint64_t features) override;
  void stop() override;
  std::string save() const override;
  bool restore(std::string_view saved) override;

 private:
  // A restored guest is sent a transport reset event, which says that its connections are gone. No packet is
  // sent until it has handled the event, because it would drop a new connection along with the old ones.
  enum class TransportReset : std::uint16_t { none, due, sent };

  // Snapshots store these bytes.
  struct State {
    std::uint32_t host_port_count = 0;
    TransportReset reset = TransportReset::none;
    std::uint16_t event_index_at_reset = 0;
  };

  bool accept_from_host();
  std::uint32_t next_host_port();
  bool watch_newest(VsockConnection& connection);
  bool finish_transport_reset(Virtqueue& queue);
  bool take_packets(Virtqueue& queue);
  bool route(const VsockHeader& packet, Buffers& payload);
  bool dial(const VsockHeader& request);
  bool give_packets(Virtqueue& queue);
  bool give(Virtqueue& queue, const std::function<std::optional<VsockHeader>(Buffers&)>& next_packet);
  void serve_host();

  std::uint32_t guest_cid_;
  Fd listener_;
  std::string dial_path_;
  std::optional<EventLoop::Watch> listener_watch_;
  bool host_is_calling_ = false;
  State state_;
  std::list<VsockConnection> connections_;
  std::vector<VsockHeader> refusals_;  // resets for packets that belong to no connection
  Buffers header_buffer_;
};

}  // namespace mayfly::devices
