// A non-blocking TCP socket, with or without TLS. Nothing here waits.
#pragma once

#include <span>
#include <string_view>

#include "base/fd.h"
#include "proxy/tls.h"

namespace mayfly::proxy {

// The result of one call. If all three fields are zero, a read has reached the end of the stream, and any
// other operation is complete.
struct Progress {
  std::size_t bytes = 0;
  short wait = 0;  // POLLIN or POLLOUT: call again after it
  bool failed = false;
};

class Stream {
 public:
  Stream() = default;
  explicit Stream(Fd socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }
  bool is_open() const { return static_cast<bool>(socket_); }

  Result<> start_tls(Result<TlsSession> session);
  Progress handshake();
  Failure handshake_failure() const;

  // Give read() at least this much room under TLS, so that no part of a record stays buffered in OpenSSL.
  static constexpr std::size_t max_record = SSL3_RT_MAX_PLAIN_LENGTH;
  Progress read(std::span<char> buffer);
  Progress write(std::string_view bytes);
  Progress close_write();

  // Roughly how many bytes a write would accept now. If it is 0, wait for POLLOUT.
  std::size_t room() const;

  // Without TLS only: reading in two steps, so that what cannot be passed on stays in the kernel.
  Progress peek(std::span<char> buffer) const;
  void discard(std::span<char> peeked) const;

  // Whether the peer has yet to acknowledge bytes, and still may.
  bool has_unsent() const;

  // Makes closing send a reset, so that the peer does not take a failure for the end.
  // close_write() undoes it.
  void reset_on_close() const;

 private:
  Progress tls_progress(int result) const;
  Progress write_records(std::string_view bytes);

  Fd socket_;
  TlsSession tls_;
  bool read_failed_ = false;
};

}  // namespace mayfly::proxy
