#include "devices/vsock.h"

#include <linux/virtio_ids.h>
#include <sys/socket.h>

#include "lib/base/unix_socket.h"

namespace mayfly::devices {
namespace {

constexpr std::size_t receive_queue = 0, transmit_queue = 1, event_queue = 2;
constexpr std::uint64_t host_cid = 2;
constexpr std::uint32_t first_host_port = 1 << 30;
// Stops a flood of packets from starving the other devices on this thread.
constexpr int packets_per_turn = 64;

}  // namespace

VirtioDevice::Identity Vsock::identity() const {
  return {.type = VIRTIO_ID_VSOCK, .features = 0, .queue_count = 3};
}

std::string Vsock::config_space() const { return std::string(bytes_of(std::uint64_t{guest_cid_})); }

bool Vsock::serve(std::span<Virtqueue> queues, std::uint64_t /*features*/) {
  bool has_more = take_packets(queues[transmit_queue]);
  has_more |= accept_from_host();
  serve_host();
  if (finish_transport_reset(queues[event_queue])) {
    has_more |= give_packets(queues[receive_queue]);
    serve_host();
  }
  return has_more;
}

void Vsock::stop() {
  // Callers wait in the listener's backlog until there is a driver.
  listener_watch_.reset();
  connections_.clear();
  refusals_.clear();
  state_.reset = TransportReset::none;
}

void Vsock::serve_host() {
  for (VsockConnection& connection : connections_) connection.serve_host();
  connections_.remove_if([](const VsockConnection& connection) { return connection.is_closed(); });
}

bool Vsock::accept_from_host() {
  if (!listener_watch_) {
    // Edge-triggered: if accept4() fails for lack of descriptors, the listener stays readable, and a
    // level-triggered watch would spin the loop.
    auto watch = loop_->watch(listener_.get(), EPOLLIN | EPOLLET, [this](std::uint32_t) {
      host_is_calling_ = true;
      serve_now_();
    });
    if (watch) listener_watch_ = *std::move(watch);
  }
  for (int count = 0; host_is_calling_; ++count) {
    if (count == packets_per_turn) return true;
    Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) {
      host_is_calling_ = errno != EAGAIN;
      break;
    }
    if (connections_.size() >= max_vsock_connections ||
        !watch_newest(connections_.emplace_back(std::move(socket), next_host_port()))) {
      ++counters_.failures;
    }
  }
  return false;
}

std::uint32_t Vsock::next_host_port() {
  for (;;) {
    const std::uint32_t port = first_host_port + state_.host_port_count++ % first_host_port;
    const auto uses_it = [port](const VsockConnection& other) { return other.host_port() == port; };
    if (std::ranges::none_of(connections_, uses_it)) return port;
  }
}

bool Vsock::watch_newest(VsockConnection& connection) {
  if (connection.watch(*loop_, serve_now_)) return true;
  connections_.pop_back();
  return false;
}

bool Vsock::finish_transport_reset(Virtqueue& queue) {
  if (state_.reset == TransportReset::due) {
    Chain* chain = queue.pop();
    if (chain == nullptr) return false;
    const std::uint32_t event = VIRTIO_VSOCK_EVENT_TRANSPORT_RESET;
    queue.push(*chain, chain->writable.write(bytes_of(event)));
    state_.reset = TransportReset::sent;
    state_.event_index_at_reset = queue.watch_available_index();
  }
  // The driver hands the buffer back once it has acted on the event.
  if (state_.reset == TransportReset::sent && queue.watch_available_index() != state_.event_index_at_reset) {
    state_.reset = TransportReset::none;
  }
  return state_.reset == TransportReset::none;
}

bool Vsock::take_packets(Virtqueue& queue) {
  for (int count = 0; count < packets_per_turn; ++count) {
    Chain* chain = queue.pop();
    if (chain == nullptr) return false;
    const auto packet = chain->readable.take<VsockHeader>();
    if (!packet || !route(*packet, chain->readable)) ++counters_.failures;
    queue.push(*chain, 0);
  }
  return true;
}

bool Vsock::route(const VsockHeader& packet, Buffers& payload) {
  // Stops a guest from posing as another machine, addressing any but the host, or claiming bytes it never
  // sent.
  if (packet.src_cid != guest_cid_ || packet.dst_cid != host_cid || packet.len > payload.size()) return false;
  payload.truncate(packet.len);
  if (packet.type == VIRTIO_VSOCK_TYPE_STREAM) {
    for (VsockConnection& connection : connections_) {
      if (!connection.is_addressed_by(packet)) continue;
      counters_.sent_bytes += packet.len;
      return connection.receive(packet, payload);
    }
    if (packet.op == VIRTIO_VSOCK_OP_REQUEST && dial(packet)) return true;
  }
  // A reset is never answered with a reset, or the two sides could exchange them for ever.
  if (packet.op == VIRTIO_VSOCK_OP_RST) return true;
  // Bounded, or a guest that sends stray packets and takes no replies could fill the host's memory.
  if (refusals_.size() < max_queue_size) {
    refusals_.push_back(
        {.src_port = packet.dst_port, .dst_port = packet.src_port, .op = VIRTIO_VSOCK_OP_RST});
  }
  return false;
}

bool Vsock::dial(const VsockHeader& request) {
  // The limit stops a guest from using up the VMM's descriptors and memory by opening connections.
  if (dial_path_.empty() || connections_.size() >= max_vsock_connections) return false;
  auto socket = connect_unix(fmt::format("{}_{}", dial_path_, std::uint32_t{request.dst_port}));
  return socket && watch_newest(connections_.emplace_back(*std::move(socket), request));
}

bool Vsock::give_packets(Virtqueue& queue) {
  while (!refusals_.empty()) {
    if (!give(queue, [this](Buffers&) { return refusals_.back(); })) return false;
    refusals_.pop_back();
  }
  for (int count = 0; count < packets_per_turn; ++count) {
    const auto next = std::ranges::find_if(connections_, &VsockConnection::has_packet);
    if (next == connections_.end()) return false;
    if (!give(queue, [&](Buffers& payload) { return next->next_packet(payload); })) return false;
    // To the back of the line, so that a busy connection starves no other.
    connections_.splice(connections_.end(), connections_, next);
  }
  return true;
}

// False if the guest has no buffer.
bool Vsock::give(Virtqueue& queue, const std::function<std::optional<VsockHeader>(Buffers&)>& next_packet) {
  Chain* chain = queue.pop();
  if (chain == nullptr) return false;
  // With no room for data, a read of zero bytes from the host's socket would look like the end of its stream.
  if (chain->writable.size() <= sizeof(VsockHeader)) {
    queue.mark_broken();
    return false;
  }
  header_buffer_ = chain->writable;
  chain->writable.skip(sizeof(VsockHeader));
  auto packet = next_packet(chain->writable);
  if (!packet) {
    queue.undo_pops(1);
    return true;
  }
  packet->src_cid = host_cid;
  packet->dst_cid = guest_cid_;
  packet->type = VIRTIO_VSOCK_TYPE_STREAM;
  header_buffer_.write(bytes_of(*packet));
  counters_.received_bytes += packet->len;
  queue.push(*chain, sizeof(VsockHeader) + packet->len);
  return true;
}

std::string Vsock::save() const { return std::string(bytes_of(state_)); }

bool Vsock::restore(std::string_view saved) {
  if (saved.size() != sizeof state_) return false;
  saved.copy(writable_bytes_of(state_).data(), sizeof state_);
  // If the guest was saved with a reset event that it had not yet acted on, it needs no second one.
  if (state_.reset != TransportReset::sent) state_.reset = TransportReset::due;
  return true;
}

}  // namespace mayfly::devices
