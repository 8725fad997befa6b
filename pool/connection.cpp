#include "pool/connection.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/units.h"
#include "base/unix_socket.h"
#include "pool/refusal.h"

namespace mayfly::pool {
namespace {

using namespace std::chrono_literals;

// For a client to finish a request that it has begun, or to take an answer.
constexpr auto client_patience = 60s;
constexpr std::size_t max_json_size = 16 * MiB;
constexpr std::size_t read_size = 64 * KiB;

// The FIELD of "FIELD: reason", "FIELD.part: reason" or "unknown key 'FIELD'".
std::string_view field_named_by(std::string_view message) {
  if (message.starts_with("unknown ")) {
    message.remove_prefix(message.find('\'') + 1);
    return message.substr(0, message.find('\''));
  }
  const auto end = message.find_first_not_of("abcdefghijklmnopqrstuvwxyz_0123456789");
  return end != std::string_view::npos && (message[end] == ':' || message[end] == '.')
             ? message.substr(0, end)
             : "";
}

}  // namespace

HttpResponse error_response(const Error& error, std::string_view more) {
  HttpResponse response{.status = status_of(error), .body = R"({"error":)" + quote_json(error.message)};
  if (const auto field = field_named_by(error.message); response.status < 500 && !field.empty())
    response.body += R"(,"field":)" + quote_json(field);
  if (!error.hint.empty()) response.body += R"(,"hint":)" + quote_json(error.hint);
  response.body.append(more).append("}\n");
  if (response.status == 429 || response.status == 503) response.more_headers = "Retry-After: 1\r\n";
  return response;
}

bool Connection::has_hung_up() const { return wait_for(socket(), 0, Clock::now()).has_value(); }

bool Connection::wait_for_request() {
  if (!reusable_) return false;
  if (parser_.is_complete()) parser_.take_request();
  streaming_ = false;
  output_ = std::string();
  char first = 0;
  return !input_.empty() ||
         (wait_for(socket(), POLLIN, no_deadline) && ::recv(socket(), &first, 1, MSG_PEEK) > 0);
}

Result<> Connection::parse_more(Deadline deadline) {
  if (input_.empty()) {
    std::array<char, read_size> chunk;
    const auto count = read_some(socket(), chunk, deadline);
    input_.assign(chunk.data(), count.value_or(0));
    if (!count && count.error().errnum == ETIMEDOUT) return refuse(408, "the request did not arrive in time");
    if (input_.empty()) return refuse(400, "the request ended early");
  }
  input_.erase(0, TRY(parser_.feed(input_)));
  return {};
}

Result<> Connection::read_head() {
  for (const Deadline deadline = after(client_patience); !parser_.has_head();) TRY(parse_more(deadline));
  return {};
}

Result<std::string> Connection::read_piece(Deadline deadline) {
  if (parser_.take_wish_to_continue() && !parser_.is_complete())
    TRY(send_all(socket(), "HTTP/1.1 100 Continue\r\n\r\n", {}, deadline));
  while (parser_.request.body.empty() && !parser_.is_complete()) TRY(parse_more(deadline));
  return std::exchange(parser_.request.body, {});
}

Result<std::string> Connection::read_body() {
  const auto too_large = [] {
    return refuse(413, "the request's body is over " + format_size(max_json_size));
  };
  for (const auto& [name, value] : request().headers) {
    if (name == "content-length" && parse_number<std::uint64_t>(value) > max_json_size) return too_large();
  }
  std::string body;
  for (const Deadline deadline = after(client_patience);;) {
    const std::string piece = TRY(read_piece(deadline));
    if (piece.empty()) return body;
    if (body.size() + piece.size() > max_json_size) return too_large();
    body += piece;
  }
}

void Connection::answer(const HttpResponse& response) {
  std::string text = format_response(response, keeps_alive());
  if (request().method == "HEAD") text.resize(text.size() - response.body.size());
  reusable_ = send_all(socket(), text, {}, after(client_patience)) && keeps_alive();
}

void Connection::start_stream(std::string_view content_type) {
  streaming_ = true;
  reusable_ = false;
  output_ = fmt::format(
      "HTTP/1.1 200 OK\r\nConnection: {}\r\nContent-Type: {}\r\nTransfer-Encoding: chunked\r\n\r\n",
      keeps_alive() ? "keep-alive" : "close", content_type);
}

void Connection::add(std::string_view piece) {
  if (!piece.empty()) output_ += http_chunk(piece);
}

Result<> Connection::flush(const WaitLimit& limit) {
  while (!output_.empty()) {
    const ssize_t count = ::send(socket(), output_.data(), output_.size(), MSG_NOSIGNAL);
    if (count > 0) {
      output_.erase(0, count);
      continue;
    }
    if (errno != EAGAIN) return fail("the client hung up");
    std::array<pollfd, 2> fds{{{socket(), POLLOUT}, {limit.cancel_event, POLLIN}}};
    TEMP_FAILURE_RETRY(::poll(fds.data(), fds.size(), poll_timeout(limit.deadline)));
    if (fds[0].revents == 0) return Failure(Error{.message = "the client has stalled", .errnum = ETIMEDOUT});
  }
  return {};
}

void Connection::end_stream(Deadline deadline) {
  output_ += http_chunk("");
  reusable_ = flush({std::max(deadline, Clock::now()) + client_patience, -1}) && keeps_alive();
}

void Connection::break_off() const { ::shutdown(socket(), SHUT_RDWR); }

void Connection::linger() {
  if (parser_.is_complete()) return;
  ::shutdown(socket(), SHUT_WR);
  input_.resize(read_size);
  for (const Deadline deadline = after(client_patience);
       read_some(socket(), input_, deadline).value_or(0) > 0;)
    continue;
}

HangUpWatch::HangUpWatch(const Connection& connection, Fd stop, std::function<void()> on_hang_up)
    : stop_(std::move(stop)), thread_([this, &connection, on_hang_up = std::move(on_hang_up)] {
        std::array<pollfd, 2> fds{{{connection.socket(), 0}, {stop_.get(), POLLIN}}};
        TEMP_FAILURE_RETRY(::poll(fds.data(), fds.size(), -1));
        if (fds[0].revents != 0) on_hang_up();
      }) {}

}  // namespace mayfly::pool
