// One client's connection to the pool: whose it is, and how another thread can cut it short.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "lib/http/server_connection.h"

namespace mayfly::pool {

class Connection {
 public:
  Connection(Fd socket, std::string tenant);

  // For whom the gateway opened it; empty for the pool's own user.
  const std::string& tenant() const { return tenant_; }

  int socket() const { return socket_; }
  bool has_hung_up() const;

  // Waits, for as long as it takes, for the first byte of a request. False if there will be none.
  bool wait_for_request();
  Result<> read_head();
  const std::string& method() const { return http_.head().method; }
  const std::string& target() const { return http_.head().target; }
  std::string query() const { return std::string(http_.query()); }

  // The next chunk of the body; empty at its end.
  Result<std::string> read_chunk(Deadline deadline);

  // A whole JSON body, which must be small and prompt.
  Result<std::string> read_body();

  void set_meter(ServerConnection::MemoryMeter meter) { http_.set_meter(std::move(meter)); }
  // The meter is told the size of the request's JSON body, since a log may repeat the body. It can refuse the
  // request.
  void set_storage_meter(std::function<Result<>(std::uint64_t)> meter) { storage_meter_ = std::move(meter); }
  Result<> hold_memory(std::uint64_t bytes) { return http_.hold_memory(bytes); }

  void answer(const HttpResponse& response);

  // From here on the socket is the caller's.
  Result<> switch_protocols();

  // A chunked answer. What is added waits here until a flush has sent it, so a chunk is never cut short.
  void start_stream(std::string_view content_type);
  void add(std::string_view chunk);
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
  void skip_arrived_body();

  const int socket_;
  ServerConnection http_;
  const std::string tenant_;
  std::function<Result<>(std::uint64_t)> storage_meter_;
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
