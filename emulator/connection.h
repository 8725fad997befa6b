// One end of the connection between the caller and the emulated host. Each standard stream has a
// virtio-serial port of its own, so a slow reader holds up that stream and nothing else. A port has
// no half-close, so the control port says after how many bytes a stream ends.
#pragma once

#include <poll.h>
#include <sys/ioctl.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/fd.h"

namespace mayfly::emulator {

// Ports 0 to 2 carry the standard streams of those numbers.
inline constexpr int stream_count = 3;
inline constexpr int control_port = 3;
using Ports = std::array<Fd, stream_count + 1>;

struct Message {
  enum class Kind : std::uint32_t {
    // To the emulated host.
    request,       // `value` bytes follow
    signal,        // for the command
    group_signal,  // for its process group
    resize,
    heartbeat,  // only wakes it
    // From it.
    ready,
    started,
    exited,
    // Either way.
    stream_ended,
    stream_refused,  // its reader has gone
  };

  Kind kind;
  std::uint32_t stream = 0;
  std::uint64_t value = 0;
};

inline std::uint32_t pack_window(const winsize& size) { return size.ws_row * 0x10000U + size.ws_col; }
inline winsize unpack_window(std::uint64_t packed) {
  return {.ws_row = static_cast<unsigned short>(packed >> 16), .ws_col = static_cast<unsigned short>(packed)};
}

class Connection {
 public:
  // The ports must not block. A local descriptor may: it can be shared with other processes.
  explicit Connection(Ports ports) : ports_(std::move(ports)) {}

  // Each closes `local` when the stream ends. An invalid one stands for an empty stream.
  void send_from(int stream, Fd local);
  void deliver_to(int stream, Fd local, std::string at_end = "");

  void send(const Message& message, std::string_view payload = "");

  // Whether every stream given to deliver_to() has been written to its end.
  bool all_delivered() const;

  // Waits until something can move or `wake` is readable, moves it, and returns the peer's messages.
  // Fails with EPIPE once the peer has gone.
  Result<std::vector<Message>> step(int wake, Deadline deadline = no_deadline);

 private:
  struct Stream {
    Fd local;
    bool incoming = false;
    bool open = false;
    std::string pending;
    std::string at_end;
    std::size_t write_size = 0;
    std::uint64_t bytes_read = 0;
    std::optional<std::uint64_t> length;
  };

  pollfd interest(int index) const;
  Result<> read_stream(int index);
  Result<> write_stream(int index);
  void end_outgoing(int index);
  void settle_incoming(Stream& stream);
  Result<> receive(std::vector<Message>& messages);

  Ports ports_;
  std::array<Stream, stream_count> streams_;
  std::string outbox_;
  std::string inbox_;
};

}  // namespace mayfly::emulator
