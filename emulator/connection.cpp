#include "emulator/connection.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "lib/base/bytes.h"

namespace mayfly::emulator {
namespace {

// The most that Linux's virtio-serial driver takes in one write.
constexpr std::size_t chunk_size = 32768;

Failure peer_gone() { return Failure(Error{.message = "the connection has closed", .errnum = EPIPE}); }

bool try_later() { return errno == EAGAIN || errno == EINTR; }

// A terminal whose other side has closed gives EIO.
bool other_side_closed(int fd) {
  struct stat status {};
  if (errno == EIO) return ::fstat(fd, &status) == 0 && S_ISCHR(status.st_mode);
  return errno == EPIPE || errno == ECONNRESET;
}

// Each returns false if the descriptor is finished.
Result<bool> read_into(int fd, std::string& buffer) {
  std::array<char, chunk_size> chunk;
  const ssize_t count = ::read(fd, chunk.data(), chunk.size());
  if (count > 0) buffer.append(chunk.data(), count);
  if (count >= 0) return count > 0;
  if (try_later()) return true;
  if (other_side_closed(fd)) return false;
  return fail_errno("cannot read the command's input");
}

Result<bool> write_from(int fd, std::string& buffer, std::size_t most = chunk_size) {
  const ssize_t count = ::write(fd, buffer.data(), std::min(buffer.size(), most));
  if (count > 0) buffer.erase(0, count);
  if (count >= 0 || try_later()) return true;
  if (other_side_closed(fd)) return false;
  return fail_errno("cannot write the command's output");
}

}  // namespace

void Connection::send_from(int stream, Fd local) {
  streams_.at(stream) = {.local = std::move(local), .open = true};
  if (!streams_.at(stream).local) end_outgoing(stream);
}

void Connection::deliver_to(int stream, Fd local, std::string at_end) {
  // POLLOUT promises room for PIPE_BUF bytes, and a longer write could block.
  const bool blocks = (::fcntl(local.get(), F_GETFL) & O_NONBLOCK) == 0;
  streams_.at(stream) = {.local = std::move(local),
                         .incoming = true,
                         .open = true,
                         .at_end = std::move(at_end),
                         .write_size = blocks ? PIPE_BUF : chunk_size};
}

void Connection::send(const Message& message, std::string_view payload) {
  outbox_ += bytes_of(message);
  outbox_ += payload;
}

bool Connection::all_delivered() const {
  return std::ranges::none_of(streams_, [](const Stream& stream) { return stream.incoming && stream.open; });
}

// A stream reads only when it has written all that it holds: that is the back-pressure.
pollfd Connection::interest(int index) const {
  const Stream& stream = streams_.at(index);
  const int port = ports_.at(index).get();
  if (!stream.pending.empty()) return {.fd = stream.incoming ? stream.local.get() : port, .events = POLLOUT};
  if (!stream.open) return {.fd = -1};
  return {.fd = stream.incoming ? port : stream.local.get(), .events = POLLIN};
}

Result<> Connection::read_stream(int index) {
  Stream& stream = streams_.at(index);
  const bool more = TRY(read_into(interest(index).fd, stream.pending));
  stream.bytes_read += stream.pending.size();
  if (more) return {};
  if (stream.incoming) return peer_gone();
  end_outgoing(index);
  return {};
}

Result<> Connection::write_stream(int index) {
  Stream& stream = streams_.at(index);
  if (TRY(write_from(interest(index).fd, stream.pending, stream.incoming ? stream.write_size : chunk_size))) {
    return {};
  }
  if (!stream.incoming) return peer_gone();
  stream.local.reset();
  send({Message::Kind::stream_refused, static_cast<std::uint32_t>(index)});
  return {};
}

void Connection::end_outgoing(int index) {
  Stream& stream = streams_.at(index);
  if (!std::exchange(stream.open, false)) return;
  stream.local.reset();
  send({Message::Kind::stream_ended, static_cast<std::uint32_t>(index), stream.bytes_read});
}

void Connection::settle_incoming(Stream& stream) {
  const bool complete = stream.length == stream.bytes_read;
  if (complete) stream.pending += std::exchange(stream.at_end, "");
  if (!stream.local) stream.pending.clear();
  if (!complete || !stream.pending.empty()) return;
  stream.local.reset();
  stream.open = false;
}

Result<> Connection::receive(std::vector<Message>& messages) {
  if (!TRY(read_into(ports_[control_port].get(), inbox_))) return peer_gone();
  for (Message message{}; inbox_.size() >= sizeof message; inbox_.erase(0, sizeof message)) {
    inbox_.copy(writable_bytes_of(message).data(), sizeof message);
    if (message.stream >= stream_count) return fail("a message names stream {}", message.stream);
    if (message.kind == Message::Kind::stream_ended) streams_.at(message.stream).length = message.value;
    if (message.kind == Message::Kind::stream_refused) end_outgoing(static_cast<int>(message.stream));
    messages.push_back(message);
  }
  return {};
}

Result<std::vector<Message>> Connection::step(int wake, Deadline deadline) {
  const int control = ports_[control_port].get();
  const auto control_events = static_cast<short>(outbox_.empty() ? POLLIN : POLLIN | POLLOUT);
  std::array watched{interest(0), interest(1), interest(2), pollfd{.fd = control, .events = control_events},
                     pollfd{.fd = wake, .events = POLLIN}};
  const long ready = TRY(check(
      TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), poll_timeout(deadline))), "cannot wait"));
  if (ready == 0) return Failure(Error{.message = "timed out", .errnum = ETIMEDOUT});

  for (int index = 0; index < stream_count; ++index) {
    if (watched.at(index).revents == 0) continue;
    TRY(watched.at(index).events == POLLIN ? read_stream(index) : write_stream(index));
  }
  std::vector<Message> messages;
  const int happened = watched[control_port].revents;
  if ((happened & ~POLLOUT) != 0) TRY(receive(messages));
  if ((happened & POLLOUT) != 0 && !TRY(write_from(control, outbox_))) return peer_gone();
  for (Stream& stream : streams_) {
    if (stream.incoming) settle_incoming(stream);
  }
  return messages;
}

}  // namespace mayfly::emulator
