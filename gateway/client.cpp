#include "gateway/client.h"

#include <poll.h>

#include <boost/beast/http/status.hpp>

#include "base/error_kind.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::gateway {
namespace {

using Event = Link::Event;

constexpr Duration linger_time = std::chrono::seconds(5);

Failure malformed(const Error& error) {
  if (error.errnum != 0) return Failure(error);
  if (error.kind == ErrorKind::too_large)
    return fail(ErrorKind::too_large, "the request's head is larger than {} bytes", max_request_head);
  return fail(ErrorKind::invalid, "malformed HTTP: {}", error.message);
}

Failure too_slow() { return fail(ErrorKind::timed_out, "the request did not arrive in time"); }

}  // namespace

Result<bool> Client::read_head(Duration idle, Duration timeout) {
  head_ = {};
  keep_alive_ = expects_invitation_ = has_whole_body_ = has_answered_ = has_whole_answer_ = false;
  bool has_begun = false;
  for (Deadline deadline = after(idle);;) {
    const auto event = link_.next();
    if (!event) return malformed(event.error());
    if (*event == Event::head) break;
    if (link_.has_begun() && !std::exchange(has_begun, true)) deadline = after(timeout);
    if (Clock::now() < deadline && wait_for(link_.fd(), link_.awaited(), deadline)) continue;
    if (has_begun) return too_slow();
    return false;
  }
  TRY(take_head());
  return true;
}

Result<> Client::take_head() {
  head_ = std::move(link_.head());
  // RFC 9112, sections 6.1 and 6.3: a proxy in front of us may have found another end to such a body.
  if (!head_.values("transfer-encoding").empty() &&
      (head_.minor_version == 0 || to_lower(field("transfer-encoding")) != "chunked"))
    return fail(ErrorKind::invalid, "malformed HTTP: the only transfer coding is HTTP/1.1's chunked");
  // RFC 9112, section 3.2.2: a target may be a whole URL.
  if (std::string& target = head_.target; target.starts_with("http://") || target.starts_with("https://"))
    target.erase(0, target.find('/', target.find("//") + 2));
  keep_alive_ = head_.keep_alive;
  if (!head_.chunked && head_.content_length.value_or(0) == 0) TRY(next_of_body());
  expects_invitation_ = head_.minor_version > 0 && to_lower(field("expect")) == "100-continue";
  return {};
}

std::string_view Client::path() const {
  return std::string_view(head_.target).substr(0, head_.target.find('?'));
}

std::string_view Client::query() const {
  return std::string_view(head_.target).substr(std::min(path().size() + 1, head_.target.size()));
}

std::string_view Client::field(std::string_view lower_case_name) const {
  const auto values = head_.values(lower_case_name);
  return values.size() == 1 ? values[0] : std::string_view();
}

Result<Event> Client::next_of_body() {
  if (has_whole_body_) return Event::end;
  if (std::exchange(expects_invitation_, false) && !has_answered_) {
    link_.queue("HTTP/1.1 100 Continue\r\n\r\n");
    TRY(link_.flush(patience_));
  }
  const auto event = link_.next();
  if (!event) return malformed(event.error());
  has_whole_body_ = *event == Event::end;
  return event;
}

Result<std::string> Client::read_piece(Deadline deadline) {
  for (;;) {
    const Event event = TRY(next_of_body());
    if (event == Event::end) return "";
    if (event == Event::body) return std::string(link_.body());
    if (Clock::now() >= deadline || !wait_for(link_.fd(), link_.awaited(), deadline)) return too_slow();
  }
}

Result<std::string> Client::read_piece() { return read_piece(after(patience_)); }

Result<std::string> Client::read_body(std::size_t limit) {
  const auto too_large = [&] {
    return fail(ErrorKind::too_large, "the request's body is over {}", format_size(limit));
  };
  if (head_.content_length > limit) return too_large();
  std::string body;
  for (const Deadline deadline = after(patience_);;) {
    const std::string piece = TRY(read_piece(deadline));
    if (piece.empty()) return body;
    if (piece.size() > limit - body.size()) return too_large();
    body += piece;
  }
}

void Client::queue_head(int status, std::vector<HttpField> fields, std::optional<std::uint64_t> length) {
  namespace http = boost::beast::http;
  has_answered_ = true;
  const bool has_body = status >= 200 && status != 204 && status != 304;
  is_chunked_ = has_body && !length && head_.minor_version > 0;
  keep_alive_ = keep_alive_ && has_whole_body_ && status != 101 && (!has_body || length || is_chunked_);
  if (has_body && length) fields.push_back({"Content-Length", std::to_string(*length)});
  if (is_chunked_) fields.push_back({"Transfer-Encoding", "chunked"});
  fields.push_back({"Connection", status == 101 ? "upgrade" : keep_alive_ ? "keep-alive" : "close"});
  // A value that comes from a user or a guest must not be able to start a field of its own.
  for (HttpField& one : fields)
    std::erase_if(one.value, [](char c) { return c == '\r' || c == '\n' || c == '\0'; });
  link_.queue(fmt::format("HTTP/1.1 {} {}\r\n{}", status,
                          std::string_view(http::obsolete_reason(http::int_to_status(status))),
                          format_fields(fields)));
}

void Client::queue_piece(std::string_view piece) {
  if (piece.empty() || head_.method == "HEAD") return;
  link_.queue(is_chunked_ ? std::string_view(http_chunk(piece)) : piece);
}

void Client::queue_end() {
  if (is_chunked_ && head_.method != "HEAD") link_.queue(http_chunk(""));
  has_whole_answer_ = true;
}

Result<> Client::answer(const HttpResponse& response) {
  std::vector<HttpField> fields;
  if (response.status != 204) fields.push_back({"Content-Type", response.content_type});
  for (const auto line : split_lines(response.more_headers)) {
    const std::size_t colon = line.find(':');
    fields.push_back({std::string(line.substr(0, colon)), std::string(trim(line.substr(colon + 1)))});
  }
  queue_head(response.status, std::move(fields), response.body.size());
  queue_piece(response.body);
  queue_end();
  return link_.flush(patience_);
}

Result<> Client::start_stream(int status, std::vector<HttpField> fields,
                              std::optional<std::uint64_t> length) {
  queue_head(status, std::move(fields), length);
  return link_.flush(longest_stall);
}

Result<> Client::send(std::string_view piece) {
  queue_piece(piece);
  return link_.flush(longest_stall);
}

Result<> Client::end_stream() {
  queue_end();
  return link_.flush(longest_stall);
}

bool Client::has_hung_up() const { return wait_for(link_.fd(), POLLRDHUP, Clock::now()).has_value(); }

// Closing a socket that has unread input sends a reset, which could overtake the answer.
void Client::close() {
  const bool is_cut = has_answered_ && !has_whole_answer_;
  // An answer that ends with the connection can be shown to be cut only by a reset.
  if (is_cut && head_.minor_version == 0) return link_.stream().reset_on_close();
  if (link_.has_output() || !link_.close_write() || !has_answered_) return;
  link_.become_raw();
  for (const Deadline deadline = after(linger_time); Clock::now() < deadline;) {
    const Event event = link_.next().value_or(Event::end);
    if (event == Event::end) return;
    if (event == Event::need_more) (void)wait_for(link_.fd(), link_.awaited(), deadline);
  }
}

}  // namespace mayfly::gateway
