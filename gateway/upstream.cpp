#include "gateway/upstream.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error_kind.h"
#include "base/units.h"
#include "base/unix_socket.h"
#include "gateway/cluster/routing.h"

namespace mayfly::gateway {
namespace {

using Event = Link::Event;

constexpr std::size_t max_json_size = 64 * MiB;
constexpr Duration channel_timeout = std::chrono::seconds(10);

Failure pool_is_gone() { return fail(ErrorKind::unavailable, "the pool hung up before it had answered"); }

Failure answer_too_large() {
  return fail(ErrorKind::too_large, "the pool's answer is over {}", format_size(max_json_size));
}

Failure refusal_in(std::string_view body) {
  const Json answer = parse_json(body).value_or(Json());
  JsonObject fields(answer);
  return Failure(Error{.message = fields.text("error").value_or("the pool refused the request"),
                       .hint = fields.text("hint").value_or(""),
                       .kind = error_kind_named(fields.text("code").value_or("")),
                       .field = fields.text("field").value_or("")});
}

}  // namespace

Result<> Upstream::send_request(std::string_view method, std::string_view target,
                                std::optional<std::string_view> body) {
  const std::string framing =
      body ? fmt::format("Content-Type: application/json\r\nContent-Length: {}", body->size())
           : "Transfer-Encoding: chunked";
  link_.queue(fmt::format("{} {} HTTP/1.1\r\nHost: localhost\r\n{}\r\n\r\n", method, target, framing));
  link_.queue(body.value_or(""));
  // A pool that hangs up early has sent the reason, which read_head() will find.
  while (link_.send_some() && link_.has_output()) TRY(wait(no_deadline));
  return {};
}

Result<> Upstream::wait(Deadline deadline) {
  std::array<pollfd, 2> fds{{{link_.fd(), link_.awaited()}, {client_socket_, POLLRDHUP}}};
  ::poll(fds.data(), fds.size(), poll_timeout(deadline));
  if (fds[1].revents != 0) return Failure(Error{.message = "the client hung up", .errnum = ECANCELED});
  if (fds[0].revents == 0 && Clock::now() >= deadline) return timed_out();
  return {};
}

Result<> Upstream::send(std::string_view piece) {
  link_.queue(http_chunk(piece));
  while (link_.send_some()) {
    // Before the body's end, an answer can only be a refusal.
    if (!piece.empty() && wait_for(link_.fd(), POLLIN, Clock::now())) break;
    if (!link_.has_output()) return {};
    TRY(wait(no_deadline));
  }
  TRY(read_head());
  return pool_is_gone();
}

Result<> Upstream::read_head(Deadline deadline) {
  while (head_.status == 0) {
    const auto event = link_.next();
    if (!event) return pool_is_gone();
    if (*event == Event::need_more) TRY(wait(deadline));
    if (*event != Event::head) continue;
    head_ = link_.head();
    while (head_.status >= 400 && !has_ended_ && refusal_.size() < max_json_size)
      refusal_ += TRY(next_piece(deadline));
  }
  if (head_.status >= 400) return refusal_in(refusal_);
  return {};
}

Result<std::string> Upstream::read_piece(Deadline deadline) {
  TRY(read_head(deadline));
  return next_piece(deadline);
}

Result<std::string> Upstream::next_piece(Deadline deadline) {
  while (!has_ended_) {
    const auto event = link_.next();
    if (!event) return pool_is_gone();
    if (*event == Event::body) return std::string(link_.body());
    if (*event == Event::need_more) TRY(wait(deadline));
    has_ended_ = *event == Event::end;
  }
  return "";
}

Result<std::string> Upstream::read_rest() {
  for (std::string body;;) {
    const std::string piece = TRY(read_piece());
    if (piece.empty()) return body;
    if (body.size() + piece.size() > max_json_size) return answer_too_large();
    body += piece;
  }
}

Result<Json> Upstream::read_line(Deadline deadline) {
  std::size_t end = lines_.find('\n');
  while (end == std::string::npos) {
    const std::string piece = TRY(read_piece(deadline));
    if (piece.empty()) return parse_json("null");
    if (lines_.size() > max_json_size) return answer_too_large();
    lines_ += piece;
    end = lines_.find('\n', lines_.size() - piece.size());
  }
  auto line = parse_json(std::string_view(lines_).substr(0, end));
  lines_.erase(0, end + 1);
  if (lines_.empty()) lines_.shrink_to_fit();
  return line;
}

Result<Json> Upstream::read_json() {
  const std::string body = TRY(read_rest());
  return parse_json(body.empty() ? "null" : body);
}

PoolClient PoolClient::spanning(std::shared_ptr<const Peers> peers, bool is_draining) const {
  PoolClient client = *this;
  client.peers_ = std::move(peers);
  client.is_draining_ = is_draining;
  return client;
}

PoolClient PoolClient::at(unsigned replica) const {
  PoolClient client = *this;
  client.replica_ = replica;
  return client;
}

PoolClient PoolClient::without_client() const {
  PoolClient client = *this;
  client.client_socket_ = -1;
  return client;
}

Result<Upstream> PoolClient::connect() const {
  if (peers_ && replica_ && *replica_ != peers_->own())
    return Upstream(TRY(peers_->connect(*replica_, tenant_)), client_socket_);
  auto [ours, theirs] = TRY(make_socket_pair());
  if (!send_all(channel_, tenant_, std::array{theirs.get()}, after(channel_timeout)))
    return fail(ErrorKind::unavailable, "the pool is not taking requests");
  return Upstream(Link(proxy::Stream(std::move(ours)), HttpReader::Kind::responses), client_socket_);
}

Result<Upstream> PoolClient::open(std::string_view method, std::string_view target,
                                  std::optional<std::string_view> body) const {
  // A caller that forgot to encode a user's text must not let it add a request of its own.
  if (std::ranges::any_of(target, [](unsigned char byte) { return byte <= ' ' || byte == 0x7f; }))
    return fail(ErrorKind::invalid, "a path holds a space or a control character");
  if (spans_replicas()) return open_somewhere(*this, method, target, body);
  Upstream upstream = TRY(connect());
  TRY(upstream.send_request(method, target, body));
  return upstream;
}

Result<Json> PoolClient::call(std::string_view method, std::string_view target, std::string_view body) const {
  if (spans_replicas() && is_gathered(method, target)) return gather(*this, target, body);
  return TRY(open(method, target, body)).read_json();
}

Result<Upstream> PoolClient::tunnel(std::string_view sandbox, std::uint16_t port) const {
  Upstream upstream =
      TRY(open("POST", fmt::format("/v1/sandboxes/{}/tunnel?port={}", percent_encode(sandbox), port)));
  TRY(upstream.read_piece());
  if (upstream.head().status != 101) return fail("the pool opened no tunnel");
  return upstream;
}

}  // namespace mayfly::gateway
