#include "proxy/stream.h"

#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace mayfly::proxy {
namespace {

void set_corked(int socket, bool on) {
  const int value = on ? 1 : 0;
  ::setsockopt(socket, IPPROTO_TCP, TCP_CORK, &value, sizeof value);
}

// Saves memory on idle connections. SSL_read() also allocates a write buffer, which SSL_MODE_RELEASE_BUFFERS
// keeps until the next write. Freeing is safe only between records, and before 3.0.14 OpenSSL does not check
// that itself (CVE-2024-4741).
void free_idle_buffers(SSL* session) {
  const bool between_records =
      ::SSL_has_pending(session) == 0 && ::SSL_rstate_string(session) == std::string_view("RH");
  if (between_records) ::SSL_free_buffers(session);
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

Result<> Stream::start_tls(Result<TlsSession> session) {
  tls_ = TRY(std::move(session));
  return {};
}

Progress Stream::handshake() {
  ::ERR_clear_error();
  const int result = ::SSL_do_handshake(tls_.get());
  if (result == 1) return {};
  const short wait = tls_progress(result).wait;
  // A session from Tls::accept() starts on the bytes that were already read. Now switch it to the socket.
  if (wait == POLLIN && ::SSL_get_rfd(tls_.get()) != fd() && ::SSL_set_rfd(tls_.get(), fd()) != 1) {
    return {.failed = true};
  }
  return {.wait = wait, .failed = wait == 0};
}

Result<> Stream::finish_handshake(Deadline deadline) {
  for (;;) {
    const Progress progress = handshake();
    if (progress.failed) return fail_openssl("TLS failed");
    if (progress.wait == 0) return {};
    if (Clock::now() >= deadline || !wait_for(fd(), progress.wait, deadline)) return timed_out();
  }
}

Failure Stream::handshake_failure() const {
  if (::SSL_is_server(tls_.get()) == 1) return fail_openssl("the client gave up TLS with the sandbox's CA");
  const long verdict = ::SSL_get_verify_result(tls_.get());
  if (verdict == X509_V_OK) return fail_openssl("TLS with the server failed");
  const char* cause = ::X509_verify_cert_error_string(verdict);
  // Out of descriptors, OpenSSL reports a root that it cannot open as missing. Test for that, to say so.
  if (const auto spare = make_event(); !spare) {
    return fail("its certificate is not trusted ({}), and the host's roots cannot be read: {}", cause,
                errno_text(spare.error().errnum));
  }
  return fail("its certificate is not trusted ({}); --ca-file adds a root", cause);
}

// A failure that follows bytes is kept for the next call, because the socket reports it only once.
Progress Stream::read(std::span<char> buffer) {
  if (!tls_) return ByteStream::read(buffer);
  if (read_failed_) return {.failed = true};
  ::ERR_clear_error();
  for (std::size_t total = 0;;) {
    const Progress last =
        tls_progress(::SSL_read(tls_.get(), buffer.data(), static_cast<int>(buffer.size())));
    read_failed_ = last.failed;
    total += last.bytes;
    buffer = buffer.subspan(last.bytes);
    if (last.bytes > 0 && buffer.size() >= max_record) continue;
    free_idle_buffers(tls_.get());
    return total == 0 ? last : Progress{.bytes = total};
  }
}

// TCP_CORK makes several TLS records leave in few packets, which wakes the reader only once.
Progress Stream::write(std::string_view bytes) {
  if (!tls_) return ByteStream::write(bytes);
  if (bytes.size() <= max_record) return write_records(bytes);
  set_corked(fd(), true);
  const Progress progress = write_records(bytes);
  set_corked(fd(), false);
  return progress;
}

Progress Stream::write_records(std::string_view bytes) {
  ::ERR_clear_error();
  for (std::size_t total = 0;;) {
    const Progress last = tls_progress(::SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size())));
    total += last.bytes;
    bytes.remove_prefix(last.bytes);
    if (last.bytes == 0) return {.bytes = total, .wait = last.wait, .failed = last.wait == 0};
    if (bytes.empty()) return {.bytes = total};
  }
}

// Returns 0 in just the case where poll() would wait: while the free space is under half of what is queued.
// An eighth is held back for the kernel's bookkeeping, which counts against the send buffer too.
std::size_t Stream::room() const {
  std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
  socklen_t size = sizeof memory;
  if (::getsockopt(fd(), SOL_SOCKET, SO_MEMINFO, memory.data(), &size) != 0) return max_record;
  const std::size_t queued = memory[SK_MEMINFO_WMEM_QUEUED];
  const std::size_t free = std::max<std::size_t>(memory[SK_MEMINFO_SNDBUF], queued) - queued;
  return free < queued / 2 ? 0 : free - free / 8;
}

Progress Stream::close_write() {
  if (tls_) {
    ::ERR_clear_error();
    const int result = ::SSL_shutdown(tls_.get());
    if (result < 0 && tls_progress(result).wait == POLLOUT) return {.wait = POLLOUT};
  }
  reset_on_close(false);
  return ByteStream::close_write();
}

Progress Stream::peek(std::span<char> buffer) const {
  return socket_progress(::recv(fd(), buffer.data(), buffer.size(), MSG_PEEK), POLLIN);
}

// With MSG_TRUNC, TCP drops the bytes without copying them.
void Stream::discard(std::span<char> peeked) const { ::recv(fd(), peeked.data(), peeked.size(), MSG_TRUNC); }

bool Stream::has_unsent() const {
  int bytes = 0;
  pollfd state{.fd = fd()};
  return is_open() && ::ioctl(fd(), TIOCOUTQ, &bytes) == 0 && bytes > 0 && ::poll(&state, 1, 0) == 0;
}

}  // namespace mayfly::proxy
