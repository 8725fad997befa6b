#include "base/http_server.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/error_kind.h"
#include "base/unix_socket.h"

namespace mayfly {

class HttpServer::Client {
 public:
  Client(Fd socket, const Options& options)
      : options_(options), connection_(std::move(socket), options.max_body_size) {}

  Result<> watch(EventLoop& loop) {
    watch_ = TRY(loop.watch(connection_.socket(), EPOLLIN, [this](std::uint32_t) { on_event(); }));
    return {};
  }

  bool is_closed() const { return phase_ == Phase::closed; }
  Deadline deadline() const { return deadline_; }

  void give_up() {
    if (phase_ != Phase::reading) return close();
    refuse(fail(ErrorKind::timed_out, "the request did not arrive in time").value());
    advance();
  }

 private:
  // While lingering, input is thrown away. Closing a socket with unread input could cost the client our
  // answer.
  enum class Phase { reading, writing, lingering, closed };

  void close() {
    watch_.reset();
    phase_ = Phase::closed;
  }

  void on_event() {
    std::array<char, 8192> scratch;
    if (phase_ == Phase::lingering) {
      std::vector<Fd> unwanted;
      const auto count = receive_with_fds(connection_.socket(), scratch, unwanted);
      if (count ? *count == 0 : count.error().errnum != EAGAIN) close();
      return;
    }
    const auto received = phase_ == Phase::reading ? connection_.receive(scratch) : Result<>();
    if (!received && received.error().errnum == EAGAIN) return;
    if (!received && received.error().errnum != 0) return close();
    if (!received) refuse(of_kind(ErrorKind::invalid, Failure(received.error())).value());
    advance();
  }

  // Answers every request that has arrived whole, for as long as the client takes the answers.
  void advance() {
    while (phase_ == Phase::reading ? read() : phase_ == Phase::writing && write()) continue;
    if (!is_closed() && !watch_.set_events(phase_ == Phase::writing ? EPOLLOUT : EPOLLIN)) close();
  }

  // False if more of the request must arrive first.
  bool read() {
    if (const auto parsed = connection_.parse(); !parsed) {
      refuse(parsed.error());
    } else if (connection_.is_complete()) {
      start_writing(options_.handle(connection_.request()));
    } else {
      connection_.invite_body();
      if (connection_.has_begun() && deadline_ == no_deadline) deadline_ = after(options_.timeout);
    }
    return phase_ == Phase::writing;
  }

  void refuse(const Error& error) { start_writing(options_.refuse(error)); }

  void start_writing(const HttpResponse& response) {
    connection_.queue_response(response);
    connection_.request() = {};
    phase_ = Phase::writing;
    deadline_ = after(options_.timeout);
  }

  // False if the client must take some of the answer first, or has gone.
  bool write() {
    if (const auto sent = connection_.flush({Clock::now()}); !sent) {
      if (sent.error().errnum != ETIMEDOUT) close();
      return false;
    }
    if (connection_.keeps_alive()) {
      connection_.start_next_request();
      phase_ = Phase::reading;
      deadline_ = no_deadline;
    } else {
      ::shutdown(connection_.socket(), SHUT_WR);
      phase_ = Phase::lingering;
    }
    return true;
  }

  const Options& options_;
  HttpConnection connection_;
  EventLoop::Watch watch_;
  Phase phase_ = Phase::reading;
  Deadline deadline_ = no_deadline;
};

HttpServer::HttpServer(EventLoop& loop, Fd listener, Options options)
    : loop_(loop), listener_(std::move(listener)), options_(std::move(options)) {}

HttpServer::~HttpServer() = default;

Result<std::unique_ptr<HttpServer>> HttpServer::create(EventLoop& loop, Fd listener, Options options) {
  std::unique_ptr<HttpServer> server(new HttpServer(loop, std::move(listener), std::move(options)));
  // Edge-triggered: if accept4() fails for lack of descriptors, the listener stays readable, and a
  // level-triggered watch would spin the loop.
  server->watch_ = TRY(loop.watch(server->listener_.get(), EPOLLIN | EPOLLET,
                                  [self = server.get()](std::uint32_t) { self->accept_clients(); }));
  return server;
}

void HttpServer::accept_clients() {
  while (Fd socket{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    if (clients_.size() >= options_.max_connections) {
      const auto crowded = fail(ErrorKind::unavailable, "there are already {} connections", clients_.size());
      turn_away(socket.get(), options_.refuse(crowded.value()));
    } else if (!clients_.emplace_back(std::move(socket), options_).watch(loop_)) {
      clients_.pop_back();
    }
  }
  accept_failed_ = errno != EAGAIN;
}

Deadline HttpServer::expire() {
  Deadline next = no_deadline;
  for (Client& client : clients_) {
    if (client.deadline() != no_deadline && client.deadline() <= Clock::now()) client.give_up();
    if (!client.is_closed()) next = std::min(next, client.deadline());
  }
  clients_.remove_if([](const Client& client) { return client.is_closed(); });
  if (accept_failed_) accept_clients();
  return next;
}

}  // namespace mayfly
