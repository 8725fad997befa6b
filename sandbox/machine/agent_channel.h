// The connection of one request to the agent. A sandbox's deadline may move, so nothing here has one of its
// own: the connection is shut when the sandbox's time runs out, and every wait on it then fails.
#pragma once

#include <functional>
#include <stop_token>

#include "agent/protocol.h"

namespace mayfly {

class AgentChannel {
 public:
  AgentChannel(Fd socket, const std::stop_token& expiry);

  Result<> send(agent::Kind kind, std::string_view payload = {});
  Result<agent::Frame> read();

  // Reads `done`, or the failure that comes in its place.
  Result<> await_done();

  // Any thread may call it. Waits then fail with ECANCELED.
  void close();

  // For a stream with no frames.
  int socket() const { return socket_.get(); }

 private:
  Failure explain(const Error& error) const;

  const Fd socket_;
  agent::FrameReader reader_;
  std::atomic<bool> closed_ = false;
  const std::stop_token expiry_;
  const std::stop_callback<std::function<void()>> on_expiry_;
};

}  // namespace mayfly
