// virtio-vsock, between a hostile guest and host programs that do anything with their sockets.
#include "devices/vsock.h"

#include <sys/socket.h>
#include <unistd.h>

#include "lib/base/unix_socket.h"
#include "tests/fuzz/guest.h"

namespace mayfly::fuzz {
namespace {

using namespace devices;

// Each takes the number of a host socket. host_sends also takes a part.
enum HostMove {
  host_connects,
  host_accepts,
  host_sends,
  host_reads,
  host_ends,
  host_goes_deaf,
  host_closes,
  host_moves
};

constexpr std::uint32_t guest_cid = 3, served_port = 52, first_host_port = 1 << 30;

std::string host(HostMove move) { return byte(int{first_own_move} + move) + byte(0); }

std::string packet(std::uint32_t host_port, std::uint16_t operation, std::string_view data = "",
                   std::uint32_t flags = 0) {
  const VsockHeader header{
      guest_cid, 2,     7,  host_port, static_cast<std::uint32_t>(data.size()), VIRTIO_VSOCK_TYPE_STREAM,
      operation, flags, 64, 0};
  return chain(1, pack(header).append(data), 0) + chain(0, "", 80);
}

void drop_callers(const Fd& listener) {
  while (Fd(::accept(listener.get(), nullptr, nullptr))) {
  }
}

}  // namespace

void run(Input input) {
  static const std::string path = scratch() + "/v";
  static const Fd listener = listen_unix(path).value();
  static const Fd service = listen_unix(fmt::format("{}_{}", path, served_port)).value();
  std::array<Fd, 4> sockets;

  const auto make = [] {
    return std::make_unique<Vsock>(guest_cid, duplicate(listener.get()).value(), path);
  };
  const auto move = [&sockets](int which, Input& operands, Driver&) {
    Fd& socket = sockets[operands.byte() % sockets.size()];
    std::array<char, 4096> buffer;
    switch (which) {
      case host_connects: socket = connect_unix(path).value(); break;
      case host_accepts: socket.reset(::accept(service.get(), nullptr, nullptr)); break;
      case host_sends: {
        const std::string_view bytes = operands.part();
        ::send(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
        break;
      }
      case host_reads: ::recv(socket.get(), buffer.data(), buffer.size(), MSG_DONTWAIT); break;
      case host_ends: ::shutdown(socket.get(), SHUT_WR); break;
      case host_goes_deaf: ::shutdown(socket.get(), SHUT_RD); break;
      default: socket.reset();
    }
  };
  drive({make, move, host_moves}, input);
  drop_callers(listener);
  drop_callers(service);
}

std::vector<std::string> seeds() {
  const std::string ready = start() + chain(0, "", 80) + chain(2, "", 4);
  const auto talk = [](std::uint32_t port) {
    return packet(port, VIRTIO_VSOCK_OP_RW, "from the guest") + host(host_sends) +
           part(std::string(100, 'h')) + host(host_reads) + packet(port, VIRTIO_VSOCK_OP_CREDIT_REQUEST);
  };
  const std::string called = host(host_connects) + host(host_sends) + part("CONNECT 7\n") +
                             packet(first_host_port, VIRTIO_VSOCK_OP_RESPONSE) + talk(first_host_port);
  const std::string calling =
      packet(served_port, VIRTIO_VSOCK_OP_REQUEST) + host(host_accepts) + talk(served_port);

  // One buffer named seven times over, again and again, fills the host's socket and then the backlog.
  const VsockHeader large{guest_cid,         2, 7, served_port, 200'000, VIRTIO_VSOCK_TYPE_STREAM,
                          VIRTIO_VSOCK_OP_RW};
  std::string flood = pack(submit_table) + byte(1) + byte(0) + byte(7);
  for (std::uint16_t next = 1; next <= 7; ++next) {
    flood += pack(
        Descriptor{GuestAddress{0x8000}, 0x8000, next < 7 ? Descriptor::has_next : std::uint16_t{}, next});
  }
  return {
      ready + called + host(host_ends) + packet(first_host_port, VIRTIO_VSOCK_OP_SHUTDOWN, "", 3),
      ready + called + host(host_closes) + packet(first_host_port, VIRTIO_VSOCK_OP_RST),
      ready + calling + packet(served_port, VIRTIO_VSOCK_OP_SHUTDOWN, "", 2) + host(host_goes_deaf),
      ready + calling + pack(write_ram, std::uint16_t{0x8000}) + part(pack(large)) + flood + flood +
          host(host_reads) + flood,
      ready + called + pack(snapshot) + byte(0) + byte(0) + chain(2, "", 4) + calling,
  };
}

}  // namespace mayfly::fuzz
