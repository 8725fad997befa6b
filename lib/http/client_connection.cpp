#include "lib/http/client_connection.h"

#include <poll.h>

#include <array>

#include "lib/base/unix_socket.h"

namespace mayfly {

using Event = HttpConnection::Event;

Result<> ClientConnection::send_request(const HttpCall& call, Deadline deadline) {
  std::vector<HttpField> fields = call.fields;
  if (call.body) {
    fields.insert(fields.end(), {{"Content-Type", "application/json"},
                                 {"Content-Length", std::to_string(call.body->size())}});
  } else {
    fields.push_back({"Transfer-Encoding", "chunked"});
  }
  const std::string bytes = request_head(call.method, call.target, fields).append(call.body.value_or(""));
  if (!call.fds.empty()) return send_all(connection_.fd(), bytes, call.fds, deadline);
  connection_.queue(bytes);
  while (connection_.send_some() && connection_.has_output()) TRY(wait({deadline}));
  return {};
}

Result<bool> ClientConnection::send(std::string_view chunk) {
  connection_.queue(http_chunk(chunk));
  while (connection_.send_some()) {
    if (!chunk.empty() && wait_for(connection_.fd(), POLLIN, Clock::now())) break;
    if (!connection_.has_output()) return true;
    TRY(wait({}));
  }
  return false;
}

// One read is allowed after a deadline, so that a caller can ask for what there is without waiting.
Result<> ClientConnection::wait(const WaitLimit& limit) {
  std::array<pollfd, 3> fds{
      {{connection_.fd(), connection_.awaited()}, {watched_, POLLRDHUP}, {limit.cancel_event, POLLIN}}};
  ::poll(fds.data(), fds.size(), poll_timeout(limit.deadline));
  if (fds[1].revents != 0 || fds[2].revents != 0)
    return Failure(Error{.message = "cancelled", .errnum = ECANCELED});
  if (Clock::now() < limit.deadline) return {};
  if (fds[0].revents == 0 || std::exchange(missed_, limit.deadline) == limit.deadline) return timed_out();
  return {};
}

Result<Event> ClientConnection::next(const WaitLimit& limit) {
  for (bool may_read = false;; may_read = true) {
    const Event event = TRY(connection_.next(may_read));
    if (event != Event::need_more) return event;
    TRY(wait(limit));
  }
}

Result<> ClientConnection::read_head(const WaitLimit& limit) {
  while (head_.status == 0) {
    if (TRY(next(limit)) == Event::head) head_ = connection_.head();
  }
  // Such a body could be cut short without a sign of it.
  if (head_.status / 100 == 2 && head_.status != 204 && !head_.chunked && !head_.content_length)
    return fail("the answer has no length");
  return {};
}

Result<std::string_view> ClientConnection::read_chunk(const WaitLimit& limit) {
  TRY(read_head(limit));
  has_ended_ = has_ended_ || TRY(next(limit)) == Event::end;
  return has_ended_ ? std::string_view() : connection_.body();
}

}  // namespace mayfly
