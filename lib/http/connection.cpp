#include "lib/http/connection.h"

#include <poll.h>

#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/http/fields.hpp>
#include <boost/beast/http/message.hpp>

#include "lib/base/units.h"

namespace mayfly {
namespace {

namespace beast = boost::beast;

constexpr unsigned http_version = 11;

// Most messages are small, and the pool wipes all memory that it frees. The first is the size of a TLS
// record.
constexpr std::size_t first_read_size = 16 * KiB;
constexpr std::size_t later_read_size = 64 * KiB;

void add_fields(beast::http::fields& head, const std::vector<HttpField>& fields) {
  for (HttpField field : fields) {
    std::erase_if(field.value, [](char c) { return c == '\r' || c == '\n' || c == '\0'; });
    head.insert(field.name, field.value);
  }
}

}  // namespace

std::string request_head(std::string_view method, std::string_view target,
                         const std::vector<HttpField>& fields) {
  beast::http::request_header<> head;
  head.method_string({method.data(), method.size()});
  head.target({target.data(), target.size()});
  add_fields(head, fields);
  return beast::buffers_to_string(beast::http::fields::writer(head, http_version, head.method()).get());
}

std::string response_head(int status, const std::vector<HttpField>& fields) {
  beast::http::fields head;
  add_fields(head, fields);
  return beast::buffers_to_string(
      beast::http::fields::writer(head, http_version, static_cast<unsigned>(status)).get());
}

HttpConnection::HttpConnection(std::unique_ptr<ByteStream> stream, HttpReader::Kind kind,
                               std::uint32_t max_head)
    : stream_(std::move(stream)), reader_(std::make_unique<HttpReader>(kind, max_head)) {}

Result<std::string_view> HttpConnection::receive() {
  const std::size_t size = is_raw_ || reader_->is_in_message() ? later_read_size : first_read_size;
  if (!input_ || input_size_ < size) {
    input_ = std::make_unique_for_overwrite<char[]>(size);
    input_size_ = size;
  }
  const Progress progress = stream_->read({input_.get(), input_size_});
  if (progress.failed) return hung_up();
  read_wait_ = progress.wait;
  if (progress.bytes == 0) input_.reset();
  return std::string_view(input_.get(), progress.bytes);
}

Result<HttpConnection::Event> HttpConnection::next(bool may_read) {
  read_wait_ = 0;
  if (is_raw_) {
    raw_ = early_.empty() ? TRY(receive()) : std::exchange(early_, {});
    if (!raw_.empty()) return Event::body;
    return read_wait_ != 0 ? Event::need_more : Event::end;
  }
  // One read at most, so that a peer that sends without end cannot keep the caller from its deadline.
  for (bool has_read = !may_read;; has_read = true) {
    const Event event = TRY(reader_->next());
    // RFC 9112, section 6.3: an answer with no framing lasts until the connection closes.
    if (event == Event::head)
      ends_with_stream_ = head().status != 0 && !head().chunked && !head().content_length;
    if (event == Event::end) ends_with_stream_ = false;
    if (event == Event::end && reader_->unread().empty()) input_.reset();
    if (event != Event::need_more) return event;
    if (has_read) {
      read_wait_ = POLLIN;
      input_.reset();
      return event;
    }
    const std::string_view bytes = TRY(receive());
    if (read_wait_ != 0) return event;
    if (bytes.empty() && !std::exchange(ends_with_stream_, false)) return hung_up();
    if (bytes.empty()) return Event::end;
    reader_->feed(bytes);
  }
}

void HttpConnection::become_raw() {
  is_raw_ = true;
  early_ = reader_->unread();
}

Result<bool> HttpConnection::send_some() {
  write_wait_ = 0;
  const std::size_t sent_before = sent_;
  while (sent_ < output_.size() && write_wait_ == 0) {
    const Progress progress = stream_->write(std::string_view(output_).substr(sent_));
    if (progress.failed) {
      drop_output();
      return hung_up();
    }
    sent_ += progress.bytes;
    write_wait_ = progress.wait;
  }
  const bool has_sent = sent_ > sent_before;
  if (sent_ == output_.size()) drop_output();
  return has_sent;
}

void HttpConnection::drop_output() {
  std::string().swap(output_);
  sent_ = 0;
}

Result<> HttpConnection::flush(const WaitLimit& limit) {
  for (;;) {
    TRY(send_some());
    if (!has_output()) return {};
    TRY(wait_for(fd(), write_wait_, limit));
  }
}

Result<> HttpConnection::flush(Duration stall) {
  for (Deadline deadline = after(stall); has_output();) {
    if (TRY(send_some())) deadline = after(stall);
    if (has_output() && !wait_for(fd(), write_wait_, deadline)) return timed_out();
  }
  return {};
}

bool HttpConnection::close_write() {
  write_wait_ = stream_->close_write().wait;
  return write_wait_ == 0;
}

}  // namespace mayfly
