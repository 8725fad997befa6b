// The server's side of one HTTP/1.1 connection. The gateway and the pool wait on it from a thread for each
// client. The VMM drives its steps from an event loop (lib/http/server.h).
#pragma once

#include <functional>

#include "lib/http/connection.h"

namespace mayfly {

// How long a streamed answer waits for a client that is alive but reads nothing.
inline constexpr Duration longest_stall = std::chrono::hours(1);

inline constexpr std::uint32_t max_request_head = 16 * 1024;

struct HttpResponse {
  int status = 204;
  std::string body;
  std::string content_type = "application/json";
  std::vector<HttpField> fields;
};

int http_status(ErrorKind kind);

Failure request_too_slow();

// For a client that gets no ServerConnection. It does not wait.
void turn_away(int socket, const HttpResponse& response);

// Whatever fails because the client has gone fails with EPIPE.
class ServerConnection {
 public:
  // `timeout` is for each chunk of a body to arrive, and of a whole answer to be taken.
  ServerConnection(std::unique_ptr<ByteStream> stream, Duration timeout)
      : connection_(std::move(stream), HttpReader::Kind::requests, max_request_head), timeout_(timeout) {}

  // Waits up to `idle` for a request to begin, and then up to `timeout` for its head. False if none begins.
  Result<bool> read_head(Duration idle, Duration timeout);

  const HttpHead& head() const { return head_; }
  std::string_view path() const;   // as sent, with no escape decoded
  std::string_view query() const;  // after the question mark

  // Empty if the field is missing, or is there twice.
  std::string_view field(std::string_view lower_case_name) const;

  // The next chunk of the body; empty at its end.
  Result<std::string> read_chunk();
  Result<std::string> read_chunk(Deadline deadline);

  // All of the body, which must be prompt. Fails as `too_large` past the limit.
  Result<std::string> read_body(std::size_t limit);

  // The meter is asked for the memory that the request takes, and lasts until it is replaced.
  using MemoryMeter = std::function<Result<>(std::uint64_t bytes)>;
  void set_meter(MemoryMeter meter);
  Result<> hold_memory(std::uint64_t bytes) { return meter_ ? meter_(bytes) : Result<>(); }
  // For one JSON text at a time, of which this much has come. read_body() calls it.
  Result<> hold_json(std::size_t size);

  Result<> answer(const HttpResponse& response);

  // A streamed answer. Without a length it is chunked, as far as the client's HTTP allows. If it is not
  // ended, the connection is closed in a way that tells the client so.
  Result<> start_stream(int status, std::vector<HttpField> fields, std::optional<std::uint64_t> length = {});
  Result<> send(std::string_view chunk);
  Result<> end_stream();
  bool has_answered() const { return has_answered_; }

  // Over TCP, a client that closes only its sending half cannot be told from one that has left.
  bool has_hung_up() const;

  // Tells the client, with the answer, to use a new connection for its next request.
  void refuse_reuse() { keep_alive_ = false; }

  // Whether another request may follow.
  bool is_reusable() const { return keep_alive_ && has_whole_body_ && has_whole_answer_; }

  // Ends the connection without losing the answer. For that, what the client still sends is thrown away for a
  // while.
  void close(Duration linger = std::chrono::seconds(5));

  // The same steps without their waits. `may_read` is as for HttpConnection::next().
  HttpConnection& connection() { return connection_; }
  void begin_request();
  Result<HttpConnection::Event> next_of_head(bool may_read = true);
  Result<HttpConnection::Event> next_of_body(bool may_read = true);
  bool has_whole_body() const { return has_whole_body_; }
  void queue_answer(const HttpResponse& response);
  void queue_head(int status, std::vector<HttpField> fields, std::optional<std::uint64_t> length);
  void queue_chunk(std::string_view chunk);
  void queue_end();

 private:
  Result<> take_head();

  HttpConnection connection_;
  Duration timeout_;
  HttpHead head_;
  MemoryMeter meter_;
  std::uint64_t held_for_json_ = 0;
  bool keep_alive_ = false;
  bool expects_invitation_ = false;
  bool has_whole_body_ = false;
  bool has_answered_ = false;
  bool has_whole_answer_ = false;
  bool is_chunked_ = false;
};

}  // namespace mayfly
