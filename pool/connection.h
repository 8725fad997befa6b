// One client's HTTP connection, read and written by a thread of its own.
#pragma once

#include <functional>
#include <thread>

#include "base/http_message.h"
#include "sandbox/execution.h"

namespace mayfly::pool {

// The answer to a failed request. `more` is further JSON fields, each behind a comma.
HttpResponse error_response(const Error& error, std::string_view more = "");

class Connection {
 public:
  explicit Connection(Fd socket) : socket_(std::move(socket)) {}

  int socket() const { return socket_.get(); }
  bool has_hung_up() const;

  // Waits, for as long as it takes, for the first byte of a request. False if there will be none.
  bool wait_for_request();
  Result<> read_head();
  const HttpRequest& request() const { return parser_.request; }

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

  // Throws away what the client still sends: closing on it could cost the client our answer.
  void linger();

 private:
  Result<> parse_more(Deadline deadline);
  bool keeps_alive() const { return parser_.is_complete() && parser_.keeps_alive(); }

  Fd socket_;
  RequestParser parser_{SIZE_MAX};
  std::string input_;
  std::string output_;
  bool streaming_ = false;
  bool reusable_ = true;
};

// Calls back, on a thread, if the client hangs up while this lives. Closing only its own side is not that.
class HangUpWatch {
 public:
  HangUpWatch(const Connection& connection, Fd stop, std::function<void()> on_hang_up);
  ~HangUpWatch() { signal_event(stop_.get()); }

 private:
  Fd stop_;
  std::jthread thread_;
};

}  // namespace mayfly::pool
