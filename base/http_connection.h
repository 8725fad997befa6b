// The server's side of one HTTP/1.1 connection on a Unix socket. The VMM drives it from an event loop
// (base/http_server.h), and the pool from a thread for each client.
#pragma once

#include <string>
#include <vector>

#include "base/fd.h"
#include "base/http_reader.h"

namespace mayfly {

struct HttpRequest {
  std::string method;
  std::string path;   // as sent, with no escape decoded
  std::string query;  // after the question mark
  std::optional<std::uint64_t> content_length;
  std::string body;     // what has arrived and has not been taken away
  std::vector<Fd> fds;  // passed with SCM_RIGHTS
};

struct HttpResponse {
  int status = 204;
  std::string body;
  std::string content_type = "application/json";
  std::string more_headers;  // each ends in CRLF
};

int http_status(ErrorKind kind);

// For a client that gets no HttpConnection. It does not wait.
void turn_away(int socket, const HttpResponse& response);

class HttpConnection {
 public:
  HttpConnection(Fd socket, std::size_t max_body_size)
      : socket_(std::move(socket)), max_body_size_(max_body_size) {}

  int socket() const { return socket_.get(); }
  HttpRequest& request() { return request_; }

  // Reads from the socket once, through `scratch`, unless earlier bytes are still to be parsed. It never
  // waits: it fails with EAGAIN if nothing has come, and with EPIPE once the client has closed its side.
  Result<> receive(std::span<char> scratch);

  // Adds what has been received to request(), and stops at that request's end.
  Result<> parse();

  bool has_begun() const { return has_head_ || !reader_.unread().empty() || reader_.is_in_message(); }
  bool has_head() const { return has_head_; }
  bool is_complete() const { return is_complete_; }

  // Tells a client that sent `Expect: 100-continue` to send the body.
  void invite_body();

  // These only queue bytes for flush(). An empty piece ends a streamed answer. Such an answer is chunked, or
  // for HTTP/1.0 ends with the connection.
  void queue_response(const HttpResponse& response);
  void queue_stream_head(std::string_view content_type);
  void queue_piece(std::string_view piece);

  // Sends what is queued. After a wait that ran out it can be called again, and no byte is lost.
  Result<> flush(const WaitLimit& limit);

  // Whether another request may follow this one's answer.
  bool keeps_alive() const { return is_complete_ && keep_alive_; }
  void start_next_request();

 private:
  Result<> take_head(const HttpHead& head);
  Failure body_too_large() const;

  static constexpr std::uint32_t max_head_size = 16 * 1024;

  Fd socket_;
  std::size_t max_body_size_;
  HttpReader reader_{HttpReader::Kind::requests, max_head_size};
  HttpRequest request_;
  std::string input_;
  std::vector<Fd> input_fds_;
  std::string output_;
  bool needs_input_ = true;
  bool has_head_ = false;
  bool is_complete_ = false;
  bool keep_alive_ = false;
  bool expects_invitation_ = false;
  bool knows_chunks_ = true;
};

}  // namespace mayfly
