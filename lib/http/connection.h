// One socket, with or without TLS, on which HTTP messages or raw bytes are read and sent.
#pragma once

#include <memory>

#include "lib/http/reader.h"
#include "lib/http/stream.h"

namespace mayfly {

// The heads of the messages that Mayfly sends. A line break or a NUL in a value is left out, so that no
// user's or guest's text can start a field of its own.
std::string request_head(std::string_view method, std::string_view target,
                         const std::vector<HttpField>& fields);
std::string response_head(int status, const std::vector<HttpField>& fields);

// An idle connection holds no buffer. Only the functions that take a deadline or a time wait.
class HttpConnection {
 public:
  using Event = HttpReader::Event;

  HttpConnection(std::unique_ptr<ByteStream> stream, HttpReader::Kind kind,
                 std::uint32_t max_head = HttpReader::default_max_head);

  int fd() const { return stream_->fd(); }
  ByteStream& stream() { return *stream_; }

  // Event::need_more means that the socket has nothing now. Fails with EPIPE if it ends before a message
  // does. Unless it `may_read`, only the bytes that have already been read count.
  Result<Event> next(bool may_read = true);
  HttpHead& head() { return reader_->head(); }
  std::string_view body() const { return is_raw_ ? raw_ : reader_->body(); }
  void skip_body() { reader_->skip_body(); }
  // What has been read and not yet parsed.
  std::string_view unread() const { return reader_->unread(); }
  bool has_begun() const { return reader_->is_in_message() || !reader_->unread().empty(); }

  // From here on all bytes are one body, which ends with the stream.
  void become_raw();

  void queue(std::string_view bytes) { output_ += bytes; }
  bool has_output() const { return !output_.empty(); }

  // Sends what the socket takes now, and returns whether that was anything. Fails with EPIPE.
  Result<bool> send_some();

  // Sends all. Fails with ETIMEDOUT once the peer has taken nothing for `stall`.
  Result<> flush(Duration stall);
  // The same within a limit. After a wait that ran out it can be called again, and no byte is lost.
  Result<> flush(const WaitLimit& limit);

  // Ends the sending half. Returns false if it must be called again.
  bool close_write();

  // The poll events that the last next() and the last write are waiting for.
  short awaited() const { return static_cast<short>(read_wait_ | write_wait_); }

 private:
  // Empty at the stream's end, or if read_wait_ is set.
  Result<std::string_view> receive();
  void drop_output();

  std::unique_ptr<ByteStream> stream_;
  std::unique_ptr<HttpReader> reader_;
  std::unique_ptr<char[]> input_;
  std::size_t input_size_ = 0;
  std::string output_;
  std::size_t sent_ = 0;  // of output_
  std::string_view raw_;
  std::string_view early_;  // raw bytes that came along with the last message
  short read_wait_ = 0;
  short write_wait_ = 0;
  bool is_raw_ = false;
  bool ends_with_stream_ = false;
};

}  // namespace mayfly
