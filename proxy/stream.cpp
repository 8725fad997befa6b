#include "proxy/stream.h"

#include <openssl/err.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

namespace mayfly::proxy {
namespace {

Progress socket_progress(ssize_t result, short wait) {
  if (result >= 0) return {.bytes = static_cast<std::size_t>(result)};
  if (errno == EAGAIN || errno == EINTR) return {.wait = wait};
  return {.failed = true};
}

void set_abortive(int socket, bool on) {
  const linger no_time{.l_onoff = on ? 1 : 0, .l_linger = 0};
  ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &no_time, sizeof no_time);
}

}  // namespace

// SSL_get_error() reads the thread's error queue, so each call on a session clears that first.
Progress Stream::tls_progress(int result) const {
  switch (::SSL_get_error(tls_.get(), result)) {
    case SSL_ERROR_NONE: return {.bytes = static_cast<std::size_t>(result)};
    case SSL_ERROR_ZERO_RETURN: return {};
    case SSL_ERROR_WANT_READ: return {.wait = POLLIN};
    case SSL_ERROR_WANT_WRITE: return {.wait = POLLOUT};
    default: return {.failed = true};
  }
}

Progress Stream::handshake() {
  ::ERR_clear_error();
  const int result = ::SSL_do_handshake(tls_.get());
  if (result == 1) return {};
  const short wait = tls_progress(result).wait;
  return {.wait = wait, .failed = wait == 0};
}

Failure Stream::handshake_failure() const {
  if (::SSL_is_server(tls_.get()) == 1) return fail_openssl("the client gave up TLS with the sandbox's CA");
  const long verdict = ::SSL_get_verify_result(tls_.get());
  if (verdict == X509_V_OK) return fail_openssl("TLS with the server failed");
  return fail("its certificate is not trusted ({}); --ca-file adds a root",
              ::X509_verify_cert_error_string(verdict));
}

Progress Stream::read(std::span<char> buffer) {
  if (!tls_) return socket_progress(::recv(fd(), buffer.data(), buffer.size(), 0), POLLIN);
  ::ERR_clear_error();
  return tls_progress(::SSL_read(tls_.get(), buffer.data(), static_cast<int>(buffer.size())));
}

Progress Stream::write(std::string_view bytes) {
  if (!tls_) return socket_progress(::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL), POLLOUT);
  ::ERR_clear_error();
  Progress progress = tls_progress(::SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size())));
  progress.failed = progress.bytes == 0 && progress.wait == 0;
  return progress;
}

Progress Stream::close_write() {
  if (tls_) {
    ::ERR_clear_error();
    const int result = ::SSL_shutdown(tls_.get());
    if (result < 0 && tls_progress(result).wait == POLLOUT) return {.wait = POLLOUT};
  }
  set_abortive(fd(), false);
  ::shutdown(fd(), SHUT_WR);
  return {};
}

Progress Stream::peek(std::span<char> buffer) const {
  return socket_progress(::recv(fd(), buffer.data(), buffer.size(), MSG_PEEK), POLLIN);
}

// TCP copies nothing for MSG_TRUNC.
void Stream::discard(std::span<char> peeked) const { ::recv(fd(), peeked.data(), peeked.size(), MSG_TRUNC); }

bool Stream::has_unsent() const {
  int bytes = 0;
  pollfd state{.fd = fd()};
  return is_open() && ::ioctl(fd(), TIOCOUTQ, &bytes) == 0 && bytes > 0 && ::poll(&state, 1, 0) == 0;
}

void Stream::reset_on_close() const { set_abortive(fd(), true); }

}  // namespace mayfly::proxy
