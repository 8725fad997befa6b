// One socket, with or without TLS, from which HTTP messages or raw bytes are read.
#pragma once

#include <memory>

#include "base/http_reader.h"
#include "proxy/stream.h"

namespace mayfly::gateway {

// An idle link holds no buffer. Only the functions that take a deadline or a time wait.
class Link {
 public:
  using Event = HttpReader::Event;

  Link(proxy::Stream stream, HttpReader::Kind kind, std::uint32_t max_head = HttpReader::default_max_head);

  int fd() const { return stream_.fd(); }
  proxy::Stream& stream() { return stream_; }
  Result<> finish_handshake(Deadline deadline);

  // Event::need_more means that the socket has nothing now. Fails with EPIPE if it ends before a message
  // does.
  Result<Event> next();
  HttpHead& head() { return reader_->head(); }
  std::string_view body() const { return is_raw_ ? raw_ : reader_->body(); }
  void skip_body() { reader_->skip_body(); }
  bool has_begun() const { return reader_->is_in_message() || !reader_->unread().empty(); }

  // From here on all bytes are one body, which ends with the stream.
  void become_raw();

  void queue(std::string_view bytes) { output_ += bytes; }
  bool has_output() const { return !output_.empty(); }

  // Sends what the socket takes now, and returns whether that was anything. Fails with EPIPE.
  Result<bool> send_some();

  // Sends all. Fails with ETIMEDOUT once the peer has taken nothing for `stall`.
  Result<> flush(Duration stall);

  // Ends the sending half. Returns false if it must be called again.
  bool close_write();

  // The poll events that the last next() and the last write are waiting for.
  short awaited() const { return static_cast<short>(read_wait_ | write_wait_); }

 private:
  // Empty at the stream's end, or if read_wait_ is set.
  Result<std::string_view> receive();

  proxy::Stream stream_;
  std::unique_ptr<HttpReader> reader_;
  std::unique_ptr<char[]> input_;
  std::string output_;
  std::string_view raw_;
  std::string_view early_;  // raw bytes that came along with the last message
  short read_wait_ = 0;
  short write_wait_ = 0;
  bool is_raw_ = false;
  bool ends_with_stream_ = false;
};

Failure hung_up();
Failure timed_out();

}  // namespace mayfly::gateway
