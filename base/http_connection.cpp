#include "base/http_connection.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <boost/beast/http/status.hpp>
#include <cstring>

#include "base/error_kind.h"
#include "base/text.h"
#include "base/unix_socket.h"

namespace mayfly {
namespace {

std::string start_of_head(int status, bool keep_alive) {
  namespace http = boost::beast::http;
  return fmt::format("HTTP/1.1 {} {}\r\nConnection: {}\r\n", status,
                     std::string_view(http::obsolete_reason(http::int_to_status(status))),
                     keep_alive ? "keep-alive" : "close");
}

std::string head_of(const HttpResponse& response, bool keep_alive) {
  std::string text = start_of_head(response.status, keep_alive);
  if (response.status != 204) {
    text += fmt::format("Content-Type: {}\r\nContent-Length: {}\r\n", response.content_type,
                        response.body.size());
  }
  return text + response.more_headers + "\r\n";
}

}  // namespace

int http_status(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid:
    case ErrorKind::no_such_user: return 400;
    case ErrorKind::forbidden:
    case ErrorKind::past_ceiling:
    case ErrorKind::denied: return 403;
    case ErrorKind::not_found: return 404;
    case ErrorKind::method_not_allowed: return 405;
    case ErrorKind::timed_out: return 408;
    case ErrorKind::conflict: return 409;
    case ErrorKind::too_large: return 413;
    case ErrorKind::full: return 429;
    case ErrorKind::unavailable: return 503;
    case ErrorKind::internal: break;
  }
  return 500;
}

void turn_away(int socket, const HttpResponse& response) {
  (void)send_all(socket, head_of(response, false) + response.body, {}, Clock::now());
}

Result<> HttpConnection::receive(std::span<char> scratch) {
  if (!needs_input_) return {};
  const std::size_t count = TRY(receive_with_fds(socket(), scratch, input_fds_));
  if (count == 0) return Failure(Error{.message = "the request ended early", .errnum = EPIPE});
  input_.assign(scratch.data(), count);
  // A request may hold a secret, and the scratch space outlives it.
  ::explicit_bzero(scratch.data(), count);
  reader_.feed(input_);
  needs_input_ = false;
  return {};
}

Result<> HttpConnection::parse() {
  while (!needs_input_ && !is_complete_) {
    const auto event = reader_.next();
    if (!event && event.error().kind == ErrorKind::too_large)
      return fail(ErrorKind::too_large, "the request's head is larger than {} bytes", max_head_size);
    if (!event) return fail(ErrorKind::invalid, "malformed HTTP: {}", event.error().message);
    if (*event == HttpReader::Event::head) TRY(take_head(reader_.head()));
    if (reader_.body().size() > max_body_size_ - request_.body.size()) return body_too_large();
    request_.body += reader_.body();
    needs_input_ = *event == HttpReader::Event::need_more;
    is_complete_ = *event == HttpReader::Event::end;
  }
  // The kernel ends a read at a message that carries descriptors. So they belong to the request that holds
  // the read's last byte, and are handed over only once parsing has reached it.
  if (needs_input_ || reader_.unread().empty()) {
    std::ranges::move(std::exchange(input_fds_, {}), std::back_inserter(request_.fds));
    std::string().swap(input_);
    needs_input_ = true;
  }
  if (request_.fds.size() > max_passed_fds)
    return fail(ErrorKind::invalid, "the request carries too many descriptors");
  return {};
}

Result<> HttpConnection::take_head(const HttpHead& head) {
  const auto mark = head.target.find('?');
  request_.method = head.method;
  request_.path = head.target.substr(0, mark);
  if (mark != std::string::npos) request_.query = head.target.substr(mark + 1);
  request_.content_length = head.content_length;
  keep_alive_ = head.keep_alive;
  knows_chunks_ = head.minor_version > 0;
  // RFC 9110, section 15.2: an HTTP/1.0 client gets no interim answer.
  expects_invitation_ =
      head.minor_version > 0 && std::ranges::any_of(head.values("expect"), [](std::string_view value) {
        return to_lower(value) == "100-continue";
      });
  // RFC 9112, section 6.3: such a body has no known end, and would be read as the next request.
  if (!head.chunked && !head.values("transfer-encoding").empty())
    return fail(ErrorKind::invalid, "malformed HTTP: the last transfer coding is not chunked");
  if (head.content_length > max_body_size_) return body_too_large();
  has_head_ = true;
  return {};
}

Failure HttpConnection::body_too_large() const {
  return fail(ErrorKind::too_large, "the request's body is larger than {} bytes", max_body_size_);
}

void HttpConnection::invite_body() {
  if (!std::exchange(expects_invitation_, false) || is_complete_) return;
  output_ += "HTTP/1.1 100 Continue\r\n\r\n";
  (void)flush({Clock::now()});
}

void HttpConnection::queue_response(const HttpResponse& response) {
  output_ += head_of(response, keeps_alive());
  if (request_.method != "HEAD") output_ += response.body;
}

void HttpConnection::queue_stream_head(std::string_view content_type) {
  keep_alive_ = keep_alive_ && knows_chunks_ && request_.method != "HEAD";
  output_ += fmt::format("{}Content-Type: {}\r\n{}\r\n", start_of_head(200, keeps_alive()), content_type,
                         knows_chunks_ ? "Transfer-Encoding: chunked\r\n" : "");
}

void HttpConnection::queue_piece(std::string_view piece) {
  if (request_.method != "HEAD") output_ += knows_chunks_ ? std::string_view(http_chunk(piece)) : piece;
}

Result<> HttpConnection::flush(const WaitLimit& limit) {
  std::string_view rest = output_;
  const auto sent = [&]() -> Result<> {
    while (!rest.empty()) {
      // The VMM's seccomp filter allows sendmsg, and not send.
      iovec piece{const_cast<char*>(rest.data()), rest.size()};
      const msghdr message{.msg_iov = &piece, .msg_iovlen = 1};
      const ssize_t count = TEMP_FAILURE_RETRY(::sendmsg(socket(), &message, MSG_NOSIGNAL | MSG_DONTWAIT));
      if (count < 0 && errno != EAGAIN) return fail("the client hung up");
      if (count < 0) TRY(wait_for(socket(), POLLOUT, limit));
      rest.remove_prefix(std::max<ssize_t>(count, 0));
    }
    return {};
  }();
  std::string(rest).swap(output_);
  return sent;
}

void HttpConnection::start_next_request() {
  request_ = {};
  has_head_ = is_complete_ = false;
}

}  // namespace mayfly
