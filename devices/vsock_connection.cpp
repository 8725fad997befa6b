#include "devices/vsock_connection.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::devices {
namespace {

constexpr std::uint32_t stops_receiving = VIRTIO_VSOCK_SHUTDOWN_RCV;
constexpr std::uint32_t stops_sending = VIRTIO_VSOCK_SHUTDOWN_SEND;
constexpr std::uint32_t stops_both = stops_receiving | stops_sending;
constexpr std::size_t max_greeting_size = 32;
constexpr std::size_t max_packet_size = 64 * KiB;
constexpr std::uint32_t usual_events = EPOLLIN | EPOLLET;

ssize_t receive_into(int socket, std::span<iovec> slices, int flags = 0) {
  msghdr message{.msg_iov = slices.data(), .msg_iovlen = slices.size()};
  return TEMP_FAILURE_RETRY(::recvmsg(socket, &message, flags | MSG_DONTWAIT));
}

std::optional<std::uint32_t> parse_greeting(std::string_view line) {
  constexpr std::string_view verb = "connect ";
  if (!to_lower(line).starts_with(verb)) return std::nullopt;
  return parse_number<std::uint32_t>(trim(line.substr(verb.size())));
}

}  // namespace

VsockConnection::VsockConnection(Fd socket, std::uint32_t host_port)
    : socket_(std::move(socket)), phase_(Phase::greeting), host_port_(host_port) {}

VsockConnection::VsockConnection(Fd socket, const VsockHeader& request)
    : socket_(std::move(socket)),
      phase_(Phase::response_due),
      host_port_(request.dst_port),
      guest_port_(request.src_port),
      guest_window_(request.buf_alloc),
      guest_consumed_(request.fwd_cnt) {}

Result<> VsockConnection::watch(EventLoop& loop, const std::function<void()>& on_event) {
  watch_ = TRY(loop.watch(socket_.get(), usual_events, [this, on_event](std::uint32_t events) {
    const bool hung_up = (events & (EPOLLHUP | EPOLLERR)) != 0;
    host_is_readable_ |= hung_up || (events & EPOLLIN) != 0;
    host_is_writable_ |= hung_up || (events & EPOLLOUT) != 0;
    host_is_deaf_ |= hung_up;
    on_event();
  }));
  return {};
}

bool VsockConnection::is_addressed_by(const VsockHeader& packet) const {
  return phase_ >= Phase::requested && phase_ <= Phase::reset_due && packet.dst_port == host_port_ &&
         packet.src_port == guest_port_;
}

void VsockConnection::serve_host() {
  while (phase_ == Phase::greeting && host_is_readable_) read_greeting();
  while (!backlog_.empty() && host_is_writable_) {
    iovec slice{backlog_.data(), backlog_.size()};
    backlog_.erase(0, send_to_host({&slice, 1}));
    if (backlog_.empty()) backlog_.shrink_to_fit();
  }
  if (phase_ == Phase::open) pass_on_shutdown();
  if (phase_ == Phase::draining && backlog_.empty()) phase_ = Phase::closed;
  if (!watch_.set_events(backlog_.empty() ? usual_events : usual_events | EPOLLOUT)) phase_ = Phase::closed;
}

// Reads the host's "CONNECT <port>\n". It peeks first, because any bytes after the newline are stream data.
void VsockConnection::read_greeting() {
  std::array<char, max_greeting_size> bytes;
  iovec slice{bytes.data(), max_greeting_size - greeting_.size()};
  ssize_t count = receive_into(socket_.get(), {&slice, 1}, MSG_PEEK);
  if (count < 0 && errno == EAGAIN) {
    host_is_readable_ = false;
    return;
  }
  if (count > 0) {
    slice.iov_len = std::min<std::size_t>(std::string_view(bytes.data(), count).find('\n'), count - 1) + 1;
    count = receive_into(socket_.get(), {&slice, 1});
  }
  if (count > 0) greeting_.append(bytes.data(), count);
  if (greeting_.ends_with('\n')) {
    const auto port = parse_greeting(greeting_);
    guest_port_ = port.value_or(0);
    phase_ = port ? Phase::request_due : Phase::closed;
  } else if (count <= 0 || greeting_.size() == max_greeting_size) {
    phase_ = Phase::closed;
  }
}

void VsockConnection::pass_on_shutdown() {
  std::uint32_t due = guest_shutdown_ & ~told_host_;
  if (!backlog_.empty()) due &= ~stops_sending;
  told_host_ |= due;
  if (told_host_ == stops_both) {
    phase_ = Phase::reset_due;  // which is how a clean close is acknowledged
  } else if (due != 0) {
    ::shutdown(socket_.get(), due == stops_sending ? SHUT_WR : SHUT_RD);
  }
}

bool VsockConnection::receive(const VsockHeader& packet, Buffers& payload) {
  guest_window_ = packet.buf_alloc;
  guest_consumed_ = packet.fwd_cnt;
  if (packet.op == VIRTIO_VSOCK_OP_RST) {
    phase_ = Phase::draining;
  } else if (phase_ == Phase::requested && packet.op == VIRTIO_VSOCK_OP_RESPONSE) {
    // Nothing has been written to the socket yet, so this short line cannot block or be cut.
    std::string answer = fmt::format("OK {}\n", host_port_);
    iovec slice{answer.data(), answer.size()};
    send_to_host({&slice, 1});
    forwarded_ = 0;
    credit_update_is_due_ = false;
    phase_ = Phase::open;
  } else if (phase_ != Phase::open || !receive_while_open(packet, payload)) {
    phase_ = Phase::reset_due;
    return false;
  }
  return true;
}

bool VsockConnection::receive_while_open(const VsockHeader& packet, Buffers& payload) {
  switch (packet.op) {
    // Data that a guest sends after promising to send no more resets the connection.
    case VIRTIO_VSOCK_OP_RW: return (guest_shutdown_ & stops_sending) == 0 && forward(payload);
    case VIRTIO_VSOCK_OP_SHUTDOWN: guest_shutdown_ |= packet.flags & stops_both; return true;
    case VIRTIO_VSOCK_OP_CREDIT_REQUEST: credit_update_is_due_ = true; return true;
    case VIRTIO_VSOCK_OP_CREDIT_UPDATE: return true;
    default: return false;
  }
}

bool VsockConnection::forward(Buffers& payload) {
  // Stops a guest that ignores its credit from growing the backlog until the host runs out of memory.
  if (payload.size() > vsock_window - backlog_.size()) return false;
  if (backlog_.empty() && payload.size() > 0) payload.skip(send_to_host(payload.slices()));
  const std::size_t held = backlog_.size();
  if (payload.size() > 0) backlog_.reserve(vsock_window);
  backlog_.resize(held + payload.size());
  payload.read(std::span(backlog_).subspan(held));
  return true;
}

// Returns how many bytes the caller may drop: those sent, or all of them if the host no longer reads.
std::size_t VsockConnection::send_to_host(std::span<iovec> slices) {
  const msghdr message{.msg_iov = slices.data(), .msg_iovlen = slices.size()};
  ssize_t count = TEMP_FAILURE_RETRY(::sendmsg(socket_.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT));
  if (count < 0 && errno == EAGAIN) {
    host_is_writable_ = false;
    return 0;
  }
  if (count < 0) {
    host_is_deaf_ = true;
    count = 0;
    for (const iovec& slice : slices) count += static_cast<ssize_t>(slice.iov_len);
  }
  forwarded_ += static_cast<std::uint32_t>(count);
  // Credit is reported after every send, not only when our window runs low. A guest may limit itself to a far
  // smaller window than ours, and would then wait for ever.
  credit_update_is_due_ = true;
  return count;
}

std::uint32_t VsockConnection::credit() const {
  const std::uint32_t in_flight = sent_to_guest_ - guest_consumed_;
  // The guest supplies both its window and its count. False ones give no credit, not a wrapped subtraction.
  return in_flight < guest_window_ ? guest_window_ - in_flight : 0;
}

bool VsockConnection::can_read_host() const {
  return host_is_readable_ && !host_ended_ && (guest_shutdown_ & stops_receiving) == 0 && credit() > 0;
}

std::uint32_t VsockConnection::host_shutdown() const {
  const bool ended = host_ended_ || (host_is_deaf_ && (guest_shutdown_ & stops_receiving) != 0);
  return (ended ? stops_sending : 0) | (host_is_deaf_ ? stops_receiving : 0);
}

bool VsockConnection::has_packet() const {
  if (phase_ == Phase::open)
    return can_read_host() || host_shutdown() != told_guest_ || credit_update_is_due_;
  return phase_ == Phase::request_due || phase_ == Phase::response_due || phase_ == Phase::reset_due;
}

std::optional<VsockHeader> VsockConnection::next_packet(Buffers& payload) {
  switch (phase_) {
    case Phase::request_due: phase_ = Phase::requested; return packet(VIRTIO_VSOCK_OP_REQUEST);
    case Phase::response_due: phase_ = Phase::open; return packet(VIRTIO_VSOCK_OP_RESPONSE);
    case Phase::reset_due: phase_ = Phase::draining; return packet(VIRTIO_VSOCK_OP_RST);
    case Phase::open: break;
    default: return std::nullopt;
  }
  if (const std::size_t size = can_read_host() ? read_from_host(payload) : 0; size > 0) {
    sent_to_guest_ += static_cast<std::uint32_t>(size);
    return packet(VIRTIO_VSOCK_OP_RW, static_cast<std::uint32_t>(size));
  }
  if (host_shutdown() != told_guest_) {
    told_guest_ = host_shutdown();
    if (told_guest_ == stops_both) phase_ = Phase::draining;
    return packet(VIRTIO_VSOCK_OP_SHUTDOWN, 0, told_guest_);
  }
  if (credit_update_is_due_) return packet(VIRTIO_VSOCK_OP_CREDIT_UPDATE);
  return std::nullopt;
}

std::size_t VsockConnection::read_from_host(Buffers& payload) {
  payload.truncate(std::min<std::size_t>(credit(), max_packet_size));
  const ssize_t count = receive_into(socket_.get(), payload.slices());
  if (count > 0) return count;
  host_is_readable_ = false;
  host_ended_ = count == 0 || errno != EAGAIN;
  return 0;
}

VsockHeader VsockConnection::packet(std::uint16_t operation, std::uint32_t size, std::uint32_t flags) {
  credit_update_is_due_ = false;  // every packet carries the credit
  return {.src_port = host_port_,
          .dst_port = guest_port_,
          .len = size,
          .op = operation,
          .flags = flags,
          .buf_alloc = vsock_window,
          .fwd_cnt = forwarded_};
}

}  // namespace mayfly::devices
