#include "gateway/link.h"

#include <poll.h>

#include "base/error_kind.h"
#include "base/units.h"

namespace mayfly::gateway {
namespace {

constexpr std::size_t read_size = 64 * KiB;

}  // namespace

Failure hung_up() { return Failure(Error{.message = "the connection ended early", .errnum = EPIPE}); }

Failure timed_out() {
  return Failure(Error{.message = "timed out", .errnum = ETIMEDOUT, .kind = ErrorKind::timed_out});
}

Link::Link(proxy::Stream stream, HttpReader::Kind kind, std::uint32_t max_head)
    : stream_(std::move(stream)), reader_(std::make_unique<HttpReader>(kind, max_head)) {}

Result<> Link::finish_handshake(Deadline deadline) {
  for (;;) {
    const proxy::Progress progress = stream_.handshake();
    if (progress.failed) return proxy::fail_openssl("TLS failed");
    if (progress.wait == 0) return {};
    if (Clock::now() >= deadline || !wait_for(fd(), progress.wait, deadline)) return timed_out();
  }
}

Result<std::string_view> Link::receive() {
  if (!input_) input_ = std::make_unique_for_overwrite<char[]>(read_size);
  const proxy::Progress progress = stream_.read({input_.get(), read_size});
  if (progress.failed) return hung_up();
  read_wait_ = progress.wait;
  if (progress.bytes == 0) input_.reset();
  return std::string_view(input_.get(), progress.bytes);
}

Result<Link::Event> Link::next() {
  read_wait_ = 0;
  if (is_raw_) {
    raw_ = early_.empty() ? TRY(receive()) : std::exchange(early_, {});
    if (!raw_.empty()) return Event::body;
    return read_wait_ != 0 ? Event::need_more : Event::end;
  }
  // One read at most, so that a peer that sends without end cannot keep the caller from its deadline.
  for (bool has_read = false;; has_read = true) {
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

void Link::become_raw() {
  is_raw_ = true;
  early_ = reader_->unread();
}

Result<bool> Link::send_some() {
  write_wait_ = 0;
  std::string_view rest = output_;
  while (!rest.empty() && write_wait_ == 0) {
    const proxy::Progress progress = stream_.write(rest);
    if (progress.failed) {
      std::string().swap(output_);
      return hung_up();
    }
    rest.remove_prefix(progress.bytes);
    write_wait_ = progress.wait;
  }
  if (rest.size() == output_.size()) return false;
  std::string(rest).swap(output_);
  return true;
}

Result<> Link::flush(Duration stall) {
  for (Deadline deadline = after(stall); has_output();) {
    if (TRY(send_some())) deadline = after(stall);
    if (has_output() && !wait_for(fd(), write_wait_, deadline)) return timed_out();
  }
  return {};
}

bool Link::close_write() {
  write_wait_ = stream_.close_write().wait;
  return write_wait_ == 0;
}

}  // namespace mayfly::gateway
