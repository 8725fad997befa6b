#include "lib/http/server_connection.h"

#include <poll.h>

#include "lib/base/error_kind.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"

namespace mayfly {
namespace {

using Event = HttpConnection::Event;

std::vector<HttpField> fields_of(const HttpResponse& response) {
  std::vector<HttpField> fields = response.fields;
  if (response.status != 204) fields.push_back({"Content-Type", response.content_type});
  return fields;
}

Failure malformed(const Error& error) {
  if (error.errnum != 0) return Failure(error);
  if (error.kind == ErrorKind::too_large)
    return fail(ErrorKind::too_large, "the request's head is larger than {} bytes", max_request_head);
  return fail(ErrorKind::invalid, "malformed HTTP: {}", error.message);
}

}  // namespace

Failure request_too_slow() { return fail(ErrorKind::timed_out, "the request did not arrive in time"); }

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
  std::vector<HttpField> fields = fields_of(response);
  fields.insert(fields.end(),
                {{"Content-Length", std::to_string(response.body.size())}, {"Connection", "close"}});
  (void)send_all(socket, response_head(response.status, fields) + response.body, {}, Clock::now());
}

void ServerConnection::begin_request() {
  head_ = {};
  keep_alive_ = expects_invitation_ = has_whole_body_ = has_answered_ = has_whole_answer_ = false;
}

Result<Event> ServerConnection::next_of_head(bool may_read) {
  const auto event = connection_.next(may_read);
  if (!event) return malformed(event.error());
  if (*event == Event::head) TRY(take_head());
  return event;
}

Result<bool> ServerConnection::read_head(Duration idle, Duration timeout) {
  begin_request();
  bool has_begun = false;
  for (Deadline deadline = after(idle); TRY(next_of_head()) != Event::head;) {
    if (connection_.has_begun() && !std::exchange(has_begun, true)) deadline = after(timeout);
    if (Clock::now() < deadline && wait_for(connection_.fd(), connection_.awaited(), deadline)) continue;
    if (has_begun) return request_too_slow();
    return false;
  }
  return true;
}

Result<> ServerConnection::take_head() {
  head_ = std::move(connection_.head());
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

std::string_view ServerConnection::path() const {
  return std::string_view(head_.target).substr(0, head_.target.find('?'));
}

std::string_view ServerConnection::query() const {
  return std::string_view(head_.target).substr(std::min(path().size() + 1, head_.target.size()));
}

std::string_view ServerConnection::field(std::string_view lower_case_name) const {
  const auto values = head_.values(lower_case_name);
  return values.size() == 1 ? values[0] : std::string_view();
}

Result<Event> ServerConnection::next_of_body(bool may_read) {
  if (has_whole_body_) return Event::end;
  if (!has_answered_) {
    if (std::exchange(expects_invitation_, false)) connection_.queue(response_head(100, {}));
    TRY(connection_.send_some());
  }
  const auto event = connection_.next(may_read);
  if (!event) return malformed(event.error());
  has_whole_body_ = *event == Event::end;
  return event;
}

Result<std::string> ServerConnection::read_chunk(Deadline deadline) {
  for (;;) {
    const Event event = TRY(next_of_body());
    if (event == Event::end) return "";
    if (event == Event::body) return std::string(connection_.body());
    if (Clock::now() >= deadline || !wait_for(connection_.fd(), connection_.awaited(), deadline))
      return request_too_slow();
  }
}

Result<std::string> ServerConnection::read_chunk() { return read_chunk(after(timeout_)); }

Result<std::string> ServerConnection::read_body(std::size_t limit) {
  const auto too_large = [&] {
    return fail(ErrorKind::too_large, "the request's body is over {}", format_size(limit));
  };
  if (head_.content_length > limit) return too_large();
  std::string body;
  for (const Deadline deadline = after(timeout_);;) {
    const std::string chunk = TRY(read_chunk(deadline));
    if (chunk.empty()) return body;
    if (chunk.size() > limit - body.size()) return too_large();
    TRY(hold_json(body.size() + chunk.size()));
    body += chunk;
  }
}

void ServerConnection::set_meter(MemoryMeter meter) {
  meter_ = std::move(meter);
  held_for_json_ = 0;
}

// Strings are copied several times on their way, and short values swell until their number reaches its limit.
// A small request is free, so that a tenant at its limit can still stop a command.
Result<> ServerConnection::hold_json(std::size_t size) {
  const std::uint64_t cost = size <= 4 * KiB ? 0 : 6 * size + std::min(32 * size, 32 * MiB);
  if (cost <= held_for_json_) return {};
  TRY(hold_memory(cost - held_for_json_));
  held_for_json_ = cost;
  return {};
}

void ServerConnection::queue_head(int status, std::vector<HttpField> fields,
                                  std::optional<std::uint64_t> length) {
  has_answered_ = true;
  const bool has_body = status >= 200 && status != 204 && status != 304;
  is_chunked_ = has_body && !length && head_.minor_version > 0;
  keep_alive_ = keep_alive_ && has_whole_body_ && status != 101 && (!has_body || length || is_chunked_);
  if (has_body && length) fields.push_back({"Content-Length", std::to_string(*length)});
  if (is_chunked_) fields.push_back({"Transfer-Encoding", "chunked"});
  fields.push_back({"Connection", status == 101 ? "upgrade" : keep_alive_ ? "keep-alive" : "close"});
  connection_.queue(response_head(status, fields));
}

void ServerConnection::queue_chunk(std::string_view chunk) {
  if (chunk.empty() || head_.method == "HEAD") return;
  connection_.queue(is_chunked_ ? std::string_view(http_chunk(chunk)) : chunk);
}

void ServerConnection::queue_end() {
  if (is_chunked_ && head_.method != "HEAD") connection_.queue(http_chunk(""));
  has_whole_answer_ = true;
}

void ServerConnection::queue_answer(const HttpResponse& response) {
  queue_head(response.status, fields_of(response), response.body.size());
  queue_chunk(response.body);
  queue_end();
}

Result<> ServerConnection::answer(const HttpResponse& response) {
  queue_answer(response);
  return connection_.flush(timeout_);
}

Result<> ServerConnection::start_stream(int status, std::vector<HttpField> fields,
                                        std::optional<std::uint64_t> length) {
  queue_head(status, std::move(fields), length);
  return connection_.flush(longest_stall);
}

Result<> ServerConnection::send(std::string_view chunk) {
  queue_chunk(chunk);
  return connection_.flush(longest_stall);
}

Result<> ServerConnection::end_stream() {
  queue_end();
  return connection_.flush(longest_stall);
}

bool ServerConnection::has_hung_up() const {
  return wait_for(connection_.fd(), POLLRDHUP, Clock::now()).has_value();
}

// Closing a socket that has unread input sends a reset, which could overtake the answer.
void ServerConnection::close(Duration linger) {
  const bool is_cut = has_answered_ && !has_whole_answer_;
  // An answer that ends with the connection can be shown to be cut only by a reset.
  if (is_cut && head_.minor_version == 0) return connection_.stream().reset_on_close();
  if (connection_.has_output() || !connection_.close_write() || !has_answered_) return;
  connection_.become_raw();
  for (const Deadline deadline = after(linger); Clock::now() < deadline;) {
    const Event event = connection_.next().value_or(Event::end);
    if (event == Event::end) return;
    if (event == Event::need_more) (void)wait_for(connection_.fd(), connection_.awaited(), deadline);
  }
}

}  // namespace mayfly
