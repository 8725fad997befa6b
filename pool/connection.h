// One client's connection, read and written by a thread of its own, which waits for the client.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "base/http_connection.h"

namespace mayfly::pool {

class Connection {
 public:
  Connection(Fd socket, std::string tenant)
      : http_(std::move(socket), SIZE_MAX), tenant_(std::move(tenant)) {}

  // For whom the gateway opened it; empty for the pool's own user.
  const std::string& tenant() const { return tenant_; }

  int socket() const { return http_.socket(); }
  bool has_hung_up() const;

  // Waits, for as long as it takes, for the first byte of a request. False if there will be none.
  bool wait_for_request();
  Result<> read_head();
  const HttpRequest& request() { return http_.request(); }

  // The next piece of the body; empty at its end.
  Result<std::string> read_piece(Deadline deadline);

  // A whole JSON body, which must be small and prompt.
  Result<std::string> read_body();

  void answer(const HttpResponse& response);

  // A chunked answer. What is added waits here until a flush has sent it, so a piece is never cut short.
  void start_stream(std::string_view content_type);
  void add(std::string_view piece);
  Result<> flush(const WaitLimit& limit);
  void end_stream(Deadline deadline);
  bool is_streaming() const { return streaming_; }

  // Ends the exchange in a way that tells the client that it is incomplete. Any thread may call it.
  void break_off() const;
  // For another thread. The request's reads fail from now on and its stream breaks off, but a refusal can
  // still be sent.
  void interrupt();

  // Throws away what the client still sends. Closing with unread input could cost the client our answer.
  void linger();

 private:
  Result<> read_more(Deadline deadline);

  HttpConnection http_;
  const std::string tenant_;
  std::atomic<bool> streaming_ = false;
  std::atomic<bool> is_interrupted_ = false;
  bool reusable_ = true;
};

// Calls back, on a thread, if the client hangs up while this object lives. A client that only shuts down its
// sending side has not hung up.
class HangUpWatch {
 public:
  HangUpWatch(const Connection& connection, Fd stop, std::function<void()> on_hang_up);
  ~HangUpWatch() { signal_event(stop_.get()); }

 private:
  Fd stop_;
  std::jthread thread_;
};

}  // namespace mayfly::pool
