// A non-blocking TCP socket, with or without TLS. Only finish_handshake() waits.
#pragma once

#include <span>
#include <string_view>

#include "lib/base/fd.h"
#include "lib/http/stream.h"
#include "proxy/tls.h"

namespace mayfly::proxy {

class Stream final : public ByteStream {
 public:
  using ByteStream::ByteStream;

  Result<> start_tls(Result<TlsSession> session);
  Progress handshake();
  Result<> finish_handshake(Deadline deadline);
  Failure handshake_failure() const;

  // Give read() at least this much room under TLS, so that no part of a record stays buffered in OpenSSL.
  static constexpr std::size_t max_record = SSL3_RT_MAX_PLAIN_LENGTH;
  Progress read(std::span<char> buffer) override;
  Progress write(std::string_view bytes) override;
  // Undoes reset_on_close().
  Progress close_write() override;

  // Roughly how many bytes a write would accept now. If it is 0, wait for POLLOUT.
  std::size_t room() const;

  // Without TLS only: reading in two steps, so that what cannot be passed on stays in the kernel.
  Progress peek(std::span<char> buffer) const;
  void discard(std::span<char> peeked) const;

  // Whether the peer has yet to acknowledge bytes, and still may.
  bool has_unsent() const;

 private:
  Progress tls_progress(int result) const;
  Progress write_records(std::string_view bytes);

  TlsSession tls_;
  bool read_failed_ = false;
};

}  // namespace mayfly::proxy
