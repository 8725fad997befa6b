#include "pool/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/error_kind.h"
#include "base/units.h"

namespace mayfly::pool {
namespace {

using namespace std::chrono_literals;

// For a client to finish a request that it has begun, or to take an answer.
constexpr auto client_timeout = 60s;
constexpr std::size_t max_json_size = 16 * MiB;
constexpr std::size_t read_size = 64 * KiB;

}  // namespace

bool Connection::has_hung_up() const { return wait_for(socket(), 0, Clock::now()).has_value(); }

bool Connection::wait_for_request() {
  if (!reusable_) return false;
  http_.start_next_request();
  streaming_ = false;
  char first = 0;
  return http_.has_begun() ||
         (wait_for(socket(), POLLIN, no_deadline) && ::recv(socket(), &first, 1, MSG_PEEK) > 0);
}

Result<> Connection::read_more(Deadline deadline) {
  std::array<char, read_size> scratch;
  while (Clock::now() < deadline) {
    const auto received = http_.receive(scratch);
    if (received) return http_.parse();
    if (received.error().errnum != EAGAIN) return fail(ErrorKind::invalid, "the request ended early");
    (void)wait_for(socket(), POLLIN, deadline);
  }
  return fail(ErrorKind::timed_out, "the request did not arrive in time");
}

Result<> Connection::read_head() {
  for (const Deadline deadline = after(client_timeout); !http_.has_head();) TRY(read_more(deadline));
  return {};
}

Result<std::string> Connection::read_piece(Deadline deadline) {
  http_.invite_body();
  while (request().body.empty() && !http_.is_complete()) TRY(read_more(deadline));
  return std::exchange(http_.request().body, {});
}

Result<std::string> Connection::read_body() {
  const auto too_large = [] {
    return fail(ErrorKind::too_large, "the request's body is over {}", format_size(max_json_size));
  };
  if (request().content_length > max_json_size) return too_large();
  std::string body;
  for (const Deadline deadline = after(client_timeout);;) {
    const std::string piece = TRY(read_piece(deadline));
    if (piece.empty()) return body;
    if (body.size() + piece.size() > max_json_size) return too_large();
    body += piece;
  }
}

void Connection::answer(const HttpResponse& response) {
  http_.queue_response(response);
  reusable_ = flush({after(client_timeout)}) && http_.keeps_alive();
}

void Connection::start_stream(std::string_view content_type) {
  streaming_ = true;
  if (is_interrupted_) break_off();
  reusable_ = false;
  http_.queue_stream_head(content_type);
}

void Connection::add(std::string_view piece) {
  if (!piece.empty()) http_.queue_piece(piece);
}

// The answer to HEAD is whole once its head has gone, so whatever makes its body is told to stop.
Result<> Connection::flush(const WaitLimit& limit) {
  TRY(http_.flush(limit));
  if (streaming_ && request().method == "HEAD") return fail("the client wants no body");
  return {};
}

void Connection::end_stream(Deadline deadline) {
  http_.queue_piece("");
  reusable_ = flush({std::max(deadline, Clock::now()) + client_timeout}) && http_.keeps_alive();
}

void Connection::break_off() const { ::shutdown(socket(), SHUT_RDWR); }

void Connection::interrupt() {
  is_interrupted_ = true;
  ::shutdown(socket(), streaming_ ? SHUT_RDWR : SHUT_RD);
}

void Connection::linger() {
  if (http_.is_complete()) return;
  ::shutdown(socket(), SHUT_WR);
  std::array<char, read_size> scratch;
  for (const Deadline deadline = after(client_timeout);
       read_some(socket(), scratch, deadline).value_or(0) > 0;)
    continue;
}

HangUpWatch::HangUpWatch(const Connection& connection, Fd stop, std::function<void()> on_hang_up)
    : stop_(std::move(stop)), thread_([this, &connection, on_hang_up = std::move(on_hang_up)] {
        if (wait_for(connection.socket(), 0, {no_deadline, stop_.get()})) on_hang_up();
      }) {}

}  // namespace mayfly::pool
