#include "lib/http/server.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "lib/base/error_kind.h"
#include "lib/base/unix_socket.h"

namespace mayfly {

namespace {

using Event = HttpConnection::Event;

// A Unix socket whose bytes may bring descriptors.
class DescriptorStream final : public ByteStream {
 public:
  using ByteStream::ByteStream;

  Progress read(std::span<char> buffer) override {
    const auto count = receive_with_fds(fd(), buffer, received);
    if (count) return {.bytes = *count};
    if (count.error().errnum == EAGAIN) return {.wait = POLLIN};
    if (count.error().errnum == 0) fault = count.error().message;
    return {.failed = true};
  }

  std::vector<Fd> received;
  std::string fault;  // if some descriptors could not be taken
};

}  // namespace

class HttpServer::Client {
 public:
  Client(std::unique_ptr<DescriptorStream> stream, const Options& options)
      : options_(options), stream_(*stream), connection_(std::move(stream), options.timeout) {}

  Result<> watch(EventLoop& loop) {
    watch_ = TRY(loop.watch(stream_.fd(), EPOLLIN, [this](std::uint32_t) { on_event(); }));
    return {};
  }

  bool is_closed() const { return phase_ == Phase::closed; }
  Deadline deadline() const { return deadline_; }

  void give_up() {
    if (phase_ != Phase::reading) return close();
    refuse(request_too_slow().value());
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
    if (phase_ == Phase::lingering) {
      std::array<char, 8192> scratch;
      std::vector<Fd> unwanted;
      const auto count = receive_with_fds(stream_.fd(), scratch, unwanted);
      if (count ? *count == 0 : count.error().errnum != EAGAIN) close();
      return;
    }
    // One read for each event, so that a client that never stops sending cannot hold up the loop.
    may_read_ = phase_ == Phase::reading;
    advance();
  }

  // Answers every request that has arrived whole, for as long as the client takes the answers.
  void advance() {
    while (phase_ == Phase::reading ? read() : phase_ == Phase::writing && write()) continue;
    if (!is_closed() && !watch_.set_events(phase_ == Phase::writing ? EPOLLOUT : EPOLLIN)) close();
  }

  Result<> check_body_size(std::uint64_t size) const {
    if (size <= options_.max_body_size) return {};
    return fail(ErrorKind::too_large, "the request's body is larger than {} bytes", options_.max_body_size);
  }

  // Adds what has arrived to the request, and returns whether that is whole.
  Result<bool> parse() {
    while (!connection_.has_whole_body()) {
      const bool may_read = std::exchange(may_read_, false);
      const Event event =
          TRY(has_head() ? connection_.next_of_body(may_read) : connection_.next_of_head(may_read));
      if (event == Event::need_more) break;
      if (event == Event::head) TRY(check_body_size(connection_.head().content_length.value_or(0)));
      if (event == Event::body)
        TRY(check_body_size(request_.body.append(connection_.connection().body()).size()));
    }
    // The kernel ends a read at a message that carries descriptors. So they belong to the request that holds
    // the read's last byte, and are handed over only once parsing has reached it.
    if (!connection_.has_whole_body() || connection_.connection().unread().empty())
      std::ranges::move(std::exchange(stream_.received, {}), std::back_inserter(request_.fds));
    if (request_.fds.size() > max_passed_fds)
      return fail(ErrorKind::invalid, "the request carries too many descriptors");
    return connection_.has_whole_body();
  }

  bool has_head() const { return !connection_.head().method.empty(); }

  // False if more of the request must arrive first, or the client has gone.
  bool read() {
    const auto is_whole = parse();
    if (!stream_.fault.empty()) {
      refuse({.message = stream_.fault, .kind = ErrorKind::invalid});
    } else if (!is_whole) {
      is_whole.error().errnum == 0 ? refuse(is_whole.error()) : close();
    } else if (*is_whole) {
      request_.method = connection_.head().method;
      request_.path = connection_.path();
      start_writing(options_.handle(request_));
    } else if (connection_.connection().has_begun() && deadline_ == no_deadline) {
      deadline_ = after(options_.timeout);
    }
    return phase_ == Phase::writing;
  }

  void refuse(const Error& error) { start_writing(options_.refuse(error)); }

  void start_writing(const HttpResponse& response) {
    connection_.queue_answer(response);
    request_ = {};
    phase_ = Phase::writing;
    deadline_ = after(options_.timeout);
  }

  // False if the client must take some of the answer first, or has gone.
  bool write() {
    if (!connection_.connection().send_some()) close();
    if (is_closed() || connection_.connection().has_output()) return false;
    if (connection_.is_reusable()) {
      connection_.begin_request();
      phase_ = Phase::reading;
      deadline_ = no_deadline;
    } else {
      ::shutdown(stream_.fd(), SHUT_WR);
      phase_ = Phase::lingering;
    }
    return true;
  }

  const Options& options_;
  DescriptorStream& stream_;
  ServerConnection connection_;
  HttpRequest request_;
  bool may_read_ = false;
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
    } else if (!clients_.emplace_back(std::make_unique<DescriptorStream>(std::move(socket)), options_)
                    .watch(loop_)) {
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
