// The bytes beneath HTTP: a socket that never waits. proxy::Stream adds TLS.
#pragma once

#include "lib/base/fd.h"

namespace mayfly {

// The result of one call. If all three fields are zero, a read has reached the end of the stream, and any
// other operation is complete.
struct Progress {
  std::size_t bytes = 0;
  short wait = 0;  // POLLIN or POLLOUT: call again after it
  bool failed = false;
};

class ByteStream {
 public:
  ByteStream() = default;
  explicit ByteStream(Fd socket) : socket_(std::move(socket)) {}
  ByteStream(ByteStream&&) = default;
  ByteStream& operator=(ByteStream&&) = default;
  virtual ~ByteStream() = default;

  int fd() const { return socket_.get(); }
  bool is_open() const { return static_cast<bool>(socket_); }

  virtual Progress read(std::span<char> buffer);
  virtual Progress write(std::string_view bytes);
  virtual Progress close_write();

  // Makes closing send a reset, so that the peer does not take a failure for the end.
  void reset_on_close(bool resets = true) const;

 protected:
  // From the result of a system call.
  static Progress socket_progress(ssize_t result, short wait);

 private:
  Fd socket_;
};

// With EPIPE and ETIMEDOUT.
Failure hung_up();
Failure timed_out();

}  // namespace mayfly
