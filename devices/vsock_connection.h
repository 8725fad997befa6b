// One stream between a guest's vsock socket and a Unix socket on the host (virtio 1.2, section 5.10.6).
#pragma once

#include <linux/virtio_vsock.h>

#include <functional>
#include <optional>
#include <string>

#include "devices/buffers.h"
#include "lib/base/event_loop.h"

namespace mayfly::devices {

using VsockHeader = virtio_vsock_hdr;

// The credit that a guest gets, and so the most that a connection holds for a slow host.
inline constexpr std::uint32_t vsock_window = 256 * 1024;

class VsockConnection {
 public:
  // The host dialled, and has yet to say "CONNECT <port>\n".
  VsockConnection(Fd socket, std::uint32_t host_port);

  // The guest dialled with this request.
  VsockConnection(Fd socket, const VsockHeader& request);

  VsockConnection(const VsockConnection&) = delete;
  VsockConnection& operator=(const VsockConnection&) = delete;

  // `on_event` runs whenever the host's socket changes, and may destroy the connection.
  Result<> watch(EventLoop& loop, const std::function<void()>& on_event);

  std::uint32_t host_port() const { return host_port_; }
  bool is_addressed_by(const VsockHeader& packet) const;
  bool is_closed() const { return phase_ == Phase::closed; }

  // Reads the host's greeting and writes out what the host was too slow for.
  void serve_host();

  // False if the packet breaks the protocol, which resets the connection.
  bool receive(const VsockHeader& packet, Buffers& payload);

  // Whether there may be a packet for the guest. next_packet() can still find that the host has sent nothing.
  bool has_packet() const;

  // Reads any data straight into `payload`. The caller fills in the addresses of the two machines.
  std::optional<VsockHeader> next_packet(Buffers& payload);

 private:
  enum class Phase {
    greeting,
    request_due,
    requested,
    response_due,
    open,
    reset_due,
    draining,  // over for the guest, but the host has not taken all its data
    closed,
  };

  void read_greeting();
  bool receive_while_open(const VsockHeader& packet, Buffers& payload);
  bool forward(Buffers& payload);
  std::size_t send_to_host(std::span<iovec> slices);
  void pass_on_shutdown();
  std::size_t read_from_host(Buffers& payload);
  std::uint32_t credit() const;
  bool can_read_host() const;
  std::uint32_t host_shutdown() const;
  VsockHeader packet(std::uint16_t operation, std::uint32_t size = 0, std::uint32_t flags = 0);

  Fd socket_;
  EventLoop::Watch watch_;
  Phase phase_;
  std::uint32_t host_port_;
  std::uint32_t guest_port_ = 0;
  std::string greeting_;

  // The socket is watched edge-triggered, so each of these two stays true until a call finds that it would
  // block.
  bool host_is_readable_ = true;
  bool host_is_writable_ = true;
  bool host_ended_ = false;    // all that it sent has been read
  bool host_is_deaf_ = false;  // it takes no more
  std::string backlog_;        // from the guest, for the host

  // VIRTIO_VSOCK_SHUTDOWN_ flags.
  std::uint32_t guest_shutdown_ = 0;
  std::uint32_t told_host_ = 0;
  std::uint32_t told_guest_ = 0;

  // Running byte counts, which wrap.
  std::uint32_t guest_window_ = 0;
  std::uint32_t guest_consumed_ = 0;
  std::uint32_t sent_to_guest_ = 0;
  std::uint32_t forwarded_ = 0;
  bool credit_update_is_due_ = false;
};

}  // namespace mayfly::devices
