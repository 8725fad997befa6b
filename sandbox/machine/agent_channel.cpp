#include "sandbox/machine/agent_channel.h"

#include <sys/socket.h>

#include "lib/base/error_kind.h"

namespace mayfly {

AgentChannel::AgentChannel(Fd socket, const std::stop_token& expiry)
    : socket_(std::move(socket)), expiry_(expiry), on_expiry_(expiry, [this] { close(); }) {}

void AgentChannel::close() {
  closed_ = true;
  ::shutdown(socket_.get(), SHUT_RDWR);
}

Failure AgentChannel::explain(const Error& error) const {
  if (!closed_) return Failure(error);
  return Failure(Error{
      .message = expiry_.stop_requested() ? "the sandbox's time has run out" : "the request was cut off",
      .errnum = ECANCELED,
      .kind = ErrorKind::conflict});
}

Result<> AgentChannel::send(agent::Kind kind, std::string_view payload) {
  const auto sent = agent::send_frame(socket_.get(), kind, payload);
  return sent ? sent : explain(sent.error());
}

Result<agent::Frame> AgentChannel::read() {
  auto frame = reader_.read(socket_.get());
  return frame ? std::move(frame) : explain(frame.error());
}

Result<> AgentChannel::await_done() {
  const agent::Frame answer = TRY(read());
  return answer.kind == agent::Kind::done ? Result<>() : agent::unexpected(answer);
}

}  // namespace mayfly
