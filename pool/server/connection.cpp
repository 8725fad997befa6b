#include "pool/server/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "lib/base/error_kind.h"
#include "lib/base/units.h"

namespace mayfly::pool {
namespace {

using namespace std::chrono_literals;

// For a client to finish a request that it has begun, or to take an answer.
constexpr auto client_timeout = 60s;
constexpr std::size_t max_json_size = 16 * MiB;

// A client that has closed only its sending half can still read a refusal.
Error blame_client(const Error& error) {
  return error.errnum == EPIPE ? fail(ErrorKind::invalid, "the request ended early").value() : error;
}

}  // namespace

Connection::Connection(Fd socket, std::string tenant)
    : socket_(socket.get()),
      http_(std::make_unique<ByteStream>(std::move(socket)), client_timeout),
      tenant_(std::move(tenant)) {}

bool Connection::has_hung_up() const { return wait_for(socket(), 0, Clock::now()).has_value(); }

bool Connection::wait_for_request() {
  if (!reusable_) return false;
  http_.begin_request();
  streaming_ = false;
  char first = 0;
  return http_.connection().has_begun() ||
         (wait_for(socket(), POLLIN, no_deadline) && ::recv(socket(), &first, 1, MSG_PEEK) > 0);
}

Result<> Connection::read_head() {
  if (TRY(http_.read_head(client_timeout, client_timeout).map_error(blame_client))) return {};
  return request_too_slow();
}

Result<std::string> Connection::read_chunk(Deadline deadline) {
  return http_.read_chunk(deadline).map_error(blame_client);
}

Result<std::string> Connection::read_body() {
  std::string body = TRY(http_.read_body(max_json_size).map_error(blame_client));
  if (storage_meter_) TRY(storage_meter_(body.size()));
  return body;
}

// Discards a body that the route did not read, so that the connection can be used again.
void Connection::skip_arrived_body() {
  if (method().empty() || !http_.field("expect").empty()) return;
  while (http_.next_of_body(false) == HttpConnection::Event::body) continue;
}

void Connection::answer(const HttpResponse& response) {
  skip_arrived_body();
  http_.queue_answer(response);
  reusable_ = flush({after(client_timeout)}) && http_.is_reusable();
}

Result<> Connection::switch_protocols() {
  reusable_ = false;
  http_.queue_head(101, {{"Upgrade", "tcp"}}, {});
  return flush({});
}

void Connection::start_stream(std::string_view content_type) {
  streaming_ = true;
  if (is_interrupted_) break_off();
  reusable_ = false;
  skip_arrived_body();
  if (method() == "HEAD") http_.refuse_reuse();
  http_.queue_head(200, {{"Content-Type", std::string(content_type)}}, {});
}

void Connection::add(std::string_view chunk) { http_.queue_chunk(chunk); }

// The answer to HEAD is whole once its head has gone, so whatever makes its body is told to stop.
Result<> Connection::flush(const WaitLimit& limit) {
  auto sent = http_.connection().flush(limit);
  if (!sent) return reached_wait_limit(sent.error()) ? sent : fail("the client hung up");
  if (streaming_ && method() == "HEAD") return fail("the client wants no body");
  return {};
}

void Connection::end_stream(Deadline deadline) {
  http_.queue_end();
  reusable_ = flush({std::max(deadline, Clock::now()) + client_timeout}) && http_.is_reusable();
}

void Connection::break_off() const { ::shutdown(socket(), SHUT_RDWR); }

void Connection::interrupt() {
  is_interrupted_ = true;
  ::shutdown(socket(), streaming_ ? SHUT_RDWR : SHUT_RD);
}

void Connection::linger() {
  if (!http_.has_whole_body()) http_.close(client_timeout);
}

HangUpWatch::HangUpWatch(const Connection& connection, Fd stop, std::function<void()> on_hang_up)
    : stop_(std::move(stop)), thread_([this, &connection, on_hang_up = std::move(on_hang_up)] {
        if (wait_for(connection.socket(), 0, {no_deadline, stop_.get()})) on_hang_up();
      }) {}

}  // namespace mayfly::pool
