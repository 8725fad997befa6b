#include "lib/http/stream.h"

#include <poll.h>
#include <sys/socket.h>

#include "lib/base/error_kind.h"

namespace mayfly {

Progress ByteStream::socket_progress(ssize_t result, short wait) {
  if (result >= 0) return {.bytes = static_cast<std::size_t>(result)};
  if (errno == EAGAIN || errno == EINTR) return {.wait = wait};
  return {.failed = true};
}

Progress ByteStream::read(std::span<char> buffer) {
  return socket_progress(::recv(fd(), buffer.data(), buffer.size(), MSG_DONTWAIT), POLLIN);
}

// The VMM's seccomp filter allows sendmsg, and not send.
Progress ByteStream::write(std::string_view bytes) {
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  const msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  return socket_progress(::sendmsg(fd(), &message, MSG_NOSIGNAL | MSG_DONTWAIT), POLLOUT);
}

Progress ByteStream::close_write() {
  ::shutdown(fd(), SHUT_WR);
  return {};
}

void ByteStream::reset_on_close(bool resets) const {
  const linger no_time{.l_onoff = resets ? 1 : 0, .l_linger = 0};
  ::setsockopt(fd(), SOL_SOCKET, SO_LINGER, &no_time, sizeof no_time);
}

Failure hung_up() { return Failure(Error{.message = "the connection ended early", .errnum = EPIPE}); }

Failure timed_out() {
  return Failure(Error{.message = "timed out", .errnum = ETIMEDOUT, .kind = ErrorKind::timed_out});
}

}  // namespace mayfly
