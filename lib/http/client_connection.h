// The client's side of one HTTP/1.1 request and its answer.
#pragma once

#include "lib/http/connection.h"

namespace mayfly {

struct HttpCall {
  std::string_view method;
  std::string_view target;
  std::optional<std::string_view> body;  // JSON; without one, the body follows in chunks
  std::vector<int> fds;                  // passed along with the request, on a Unix socket
  std::vector<HttpField> fields = {{"Host", "localhost"}};
};

// The server may be hostile, so a limit holds even if it never stops sending. After ETIMEDOUT a read may be
// repeated. Whatever fails because the server has hung up fails with EPIPE.
class ClientConnection {
 public:
  // Every wait fails with ECANCELED once the peer of the socket `watched` has hung up.
  explicit ClientConnection(std::unique_ptr<ByteStream> stream, int watched = -1)
      : connection_(std::move(stream), HttpReader::Kind::responses), watched_(watched) {}

  // A server that hangs up early may have sent the reason, so only the reading of the answer fails for that.
  Result<> send_request(const HttpCall& call, Deadline deadline = no_deadline);
  // The next chunk of a body that was left open. An empty one ends it. Returns false if the server has
  // stopped reading, or has answered already.
  Result<bool> send(std::string_view chunk);

  Result<> read_head(const WaitLimit& limit);
  const HttpHead& head() const { return head_; }
  // The next chunk of the body; empty at its end. It is valid until the next call.
  Result<std::string_view> read_chunk(const WaitLimit& limit);

  void stop_watching() { watched_ = -1; }
  HttpConnection& connection() { return connection_; }

 private:
  Result<> wait(const WaitLimit& limit);
  Result<HttpConnection::Event> next(const WaitLimit& limit);

  HttpConnection connection_;
  int watched_;
  HttpHead head_;
  Deadline missed_ = no_deadline;  // the last deadline that a wait found to be past
  bool has_ended_ = false;
};

}  // namespace mayfly
