#include "base/http_client.h"

#include <poll.h>

#include <array>

#include "base/http_reader.h"
#include "base/unix_socket.h"

namespace mayfly {
namespace {

Result<std::size_t> read_within(int socket, std::span<char> buffer, const WaitLimit& limit) {
  TRY(wait_for(socket, POLLIN, limit));
  // wait_for() prefers a socket that is ready, so a server that keeps sending could outlast the limit.
  const bool cancelled = limit.cancel_event >= 0 && wait_for(limit.cancel_event, POLLIN, Clock::now());
  if (cancelled) return Failure(Error{.message = "cancelled", .errnum = ECANCELED});
  if (Clock::now() >= limit.deadline) return Failure(Error{.message = "timed out", .errnum = ETIMEDOUT});
  if (const std::size_t count = read_some(socket, buffer).value_or(0)) return count;
  return Failure(Error{.message = "the server hung up", .errnum = EPIPE});
}

}  // namespace

Result<> send_http_request(int socket, const HttpCall& call, Deadline deadline) {
  const std::string framing =
      call.body ? fmt::format("Content-Type: application/json\r\nContent-Length: {}", call.body->size())
                : "Transfer-Encoding: chunked";
  return send_all(socket,
                  fmt::format("{} {} HTTP/1.1\r\n{}{}\r\n\r\n{}", call.method, call.target, call.fields,
                              framing, call.body.value_or("")),
                  call.fds, deadline);
}

Result<> send_http_piece(int socket, std::string_view piece) { return send_all(socket, http_chunk(piece)); }

Result<int> receive_http_response(int socket, const TakeHttpBody& take, const WaitLimit& limit) {
  HttpReader reader(HttpReader::Kind::responses);
  for (std::array<char, 64 * 1024> chunk;;) {
    const auto event = reader.next();
    if (!event) return in_context("bad HTTP", event.error());
    if (*event == HttpReader::Event::end) return reader.head().status;
    if (*event == HttpReader::Event::body) TRY(take(reader.head().status, reader.body()));
    if (*event == HttpReader::Event::need_more)
      reader.feed({chunk.data(), TRY(read_within(socket, chunk, limit))});
  }
}

}  // namespace mayfly
