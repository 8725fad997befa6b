// One HTTP/1.1 exchange over a Unix socket.
#pragma once

#include <string>
#include <vector>

#include "base/fd.h"

namespace mayfly {

struct HttpCall {
  std::string method;
  std::string target;
  std::string body;      // JSON
  std::vector<int> fds;  // passed along with the request
};

struct HttpReply {
  int status = 0;
  std::string body;
};

// The server may be hostile: a body over `max_body` bytes, or past the deadline, is an error.
Result<HttpReply> http_exchange(int socket, const HttpCall& call, std::size_t max_body, Deadline deadline);

}  // namespace mayfly
