// Serves HTTP connections from an event loop. No client can block it or another client.
#pragma once

#include <functional>
#include <list>
#include <memory>

#include "lib/base/event_loop.h"
#include "lib/http/server_connection.h"

namespace mayfly {

struct HttpRequest {
  std::string method;
  std::string path;  // as sent, with no escape decoded
  std::string body;
  std::vector<Fd> fds;  // passed with SCM_RIGHTS
};

class HttpServer {
 public:
  struct Options {
    std::function<HttpResponse(HttpRequest&)> handle;
    // The answer to a request that is malformed, late, too large or one too many.
    std::function<HttpResponse(const Error&)> refuse;
    std::size_t max_body_size = 64 * 1024;
    std::size_t max_connections = 64;
    // For a client to finish a request that it has begun, or to take an answer. Idle ones may stay.
    Duration timeout = std::chrono::seconds(10);
  };

  static Result<std::unique_ptr<HttpServer>> create(EventLoop& loop, Fd listener, Options options);
  ~HttpServer();

  // Call it before each wait of the loop. Drops the clients that are late, and returns when the next will be.
  Deadline expire();

 private:
  class Client;

  HttpServer(EventLoop& loop, Fd listener, Options options);
  void accept_clients();

  EventLoop& loop_;
  Fd listener_;
  Options options_;
  EventLoop::Watch watch_;
  std::list<Client> clients_;
  bool accept_failed_ = false;
};

}  // namespace mayfly
