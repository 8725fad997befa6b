// The client's side of one HTTP/1.1 request and its answer, over a socket.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"

namespace mayfly {

struct HttpCall {
  std::string_view method;
  std::string_view target;
  std::optional<std::string_view> body;             // JSON; without one, the body follows in pieces
  std::vector<int> fds;                             // passed along with the request
  std::string_view fields = "Host: localhost\r\n";  // each ends in CRLF
};

Result<> send_http_request(int socket, const HttpCall& call, Deadline deadline = no_deadline);

// The next piece of a body that was left open. An empty one ends it.
Result<> send_http_piece(int socket, std::string_view piece);

// Passes the answer's body to `take` as it comes, and returns its status. Fails with EPIPE if the server
// hangs up first. The server may be hostile, so the limit holds even if it never stops sending.
using TakeHttpBody = std::function<Result<>(int status, std::string_view bytes)>;
Result<int> receive_http_response(int socket, const TakeHttpBody& take, const WaitLimit& limit);

}  // namespace mayfly
