// An HTTP/1.1 server on a Unix socket, run by an event loop. No client can block it or another client.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "base/event_loop.h"
#include "base/http_message.h"

namespace mayfly {

class HttpConnection;

// The answer that a request is owed. Use it once, at any time, on the loop's thread; the connection's
// next request waits for that. If the client has gone, nothing happens.
class HttpReply {
 public:
  explicit HttpReply(std::weak_ptr<HttpConnection> connection) : connection_(std::move(connection)) {}

  void send(const HttpResponse& response) const;

  // For an answer that is streamed: the server forgets the connection. Invalid if the client has gone.
  Fd take_socket() const;

 private:
  std::weak_ptr<HttpConnection> connection_;
};

class HttpServer {
 public:
  struct Options {
    std::function<void(HttpRequest, HttpReply)> handle;
    // The answer to a request that is malformed (400), late (408), too large (413) or one too many (503).
    std::function<HttpResponse(int status, std::string_view reason)> refuse;
    std::size_t max_body_size = 64 * 1024;
    std::size_t max_connections = 64;
    // For a client to finish a request that it has begun, or to take an answer. Idle ones may stay.
    Duration patience = std::chrono::seconds(10);
  };

  static Result<std::unique_ptr<HttpServer>> create(EventLoop& loop, Fd listener, Options options);

  // Call it before each wait of the loop. Drops the clients that are late, and returns when the next will be.
  Deadline expire();

 private:
  HttpServer(EventLoop& loop, Fd listener, Options options)
      : loop_(loop), listener_(std::move(listener)), options_(std::move(options)) {}
  void accept_clients();

  EventLoop& loop_;
  Fd listener_;
  Options options_;
  EventLoop::Watch watch_;
  std::list<std::shared_ptr<HttpConnection>> connections_;
  bool accept_failed_ = false;
};

}  // namespace mayfly
