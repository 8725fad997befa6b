#include "base/http_server.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/unix_socket.h"

namespace mayfly {
namespace {

ssize_t send_some(int socket, std::string_view bytes) {
  iovec piece{const_cast<char*>(bytes.data()), bytes.size()};
  const msghdr message{.msg_iov = &piece, .msg_iovlen = 1};
  return TEMP_FAILURE_RETRY(::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT));
}

}  // namespace

class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(Fd socket, const HttpServer::Options& options)
      : options_(options), socket_(std::move(socket)), parser_(options.max_body_size) {}

  Result<> watch(EventLoop& loop) {
    watch_ = TRY(loop.watch(socket_.get(), EPOLLIN, [this](std::uint32_t) { on_event(); }));
    return {};
  }

  bool is_closed() const { return !socket_; }
  Deadline deadline() const { return deadline_; }

  void give_up() {
    if (phase_ != Phase::reading) return close();
    refuse(408, "the request did not arrive in time");
    advance();
  }

  void reply(const HttpResponse& response) {
    if (phase_ != Phase::handling || is_closed()) return;
    start_writing(response);
    if (!is_advancing_) advance();
  }

  Fd take_socket() {
    watch_.reset();
    return std::move(socket_);
  }

 private:
  // While lingering, input is thrown away: closing on it could cost the client our answer.
  enum class Phase { reading, handling, writing, lingering };

  void close() { take_socket(); }

  void on_event() {
    if (phase_ == Phase::reading || phase_ == Phase::lingering) receive();
    advance();
  }

  void receive() {
    std::array<char, 8192> buffer;
    const auto count = receive_with_fds(socket_.get(), buffer, input_fds_);
    if (!count && count.error().errnum == EAGAIN) return;
    if (!count && count.error().errnum == 0 && phase_ == Phase::reading)
      return refuse(400, count.error().message);
    if (!count || *count == 0) return close();
    if (phase_ == Phase::lingering) return input_fds_.clear();
    input_.assign(buffer.data(), *count);
  }

  void advance() {
    is_advancing_ = true;
    while (!is_closed()) {
      if (phase_ == Phase::reading && !input_.empty()) {
        parse();
      } else if (phase_ != Phase::writing || !write()) {
        break;
      }
    }
    is_advancing_ = false;
    const std::uint32_t events = phase_ == Phase::writing ? EPOLLOUT : EPOLLIN;
    if (!watch_.set_events(phase_ == Phase::handling ? 0 : events)) close();
  }

  void parse() {
    if (deadline_ == no_deadline) deadline_ = after(options_.patience);
    const auto used = parser_.feed(input_);
    if (!used) return refuse(used.error().errnum, used.error().message);
    input_.erase(0, *used);

    // A read ends with the message that carried descriptors, so they belong with its last byte.
    auto& fds = parser_.request.fds;
    if (input_.empty()) std::ranges::move(std::exchange(input_fds_, {}), std::back_inserter(fds));
    if (fds.size() > max_passed_fds) return refuse(400, "the request carries too many descriptors");

    const bool wishes_to_continue = parser_.take_wish_to_continue();
    if (parser_.is_complete()) {
      phase_ = Phase::handling;
      deadline_ = no_deadline;
      keeps_alive_ = parser_.keeps_alive();
      wants_head_only_ = parser_.request.method == "HEAD";
      options_.handle(parser_.take_request(), HttpReply(weak_from_this()));
    } else if (wishes_to_continue) {
      send_some(socket_.get(), "HTTP/1.1 100 Continue\r\n\r\n");
    }
  }

  void refuse(int status, std::string_view reason) {
    keeps_alive_ = wants_head_only_ = false;
    parser_.request = {};
    start_writing(options_.refuse(status, reason));
  }

  void start_writing(const HttpResponse& response) {
    phase_ = Phase::writing;
    deadline_ = after(options_.patience);
    output_ = format_response(response, keeps_alive_);
    if (wants_head_only_) output_.resize(output_.size() - response.body.size());
    written_ = 0;
  }

  // False if the client must take some first.
  bool write() {
    const ssize_t count = send_some(socket_.get(), std::string_view(output_).substr(written_));
    if (count < 0) {
      if (errno != EAGAIN) close();
      return false;
    }
    written_ += count;
    if (written_ < output_.size()) return true;
    output_ = std::string();
    phase_ = keeps_alive_ ? Phase::reading : Phase::lingering;
    if (keeps_alive_) {
      deadline_ = no_deadline;
    } else {
      ::shutdown(socket_.get(), SHUT_WR);
    }
    return true;
  }

  const HttpServer::Options& options_;
  Fd socket_;
  EventLoop::Watch watch_;
  RequestParser parser_;
  Phase phase_ = Phase::reading;
  Deadline deadline_ = no_deadline;
  std::string input_;
  std::vector<Fd> input_fds_;
  std::string output_;
  std::size_t written_ = 0;
  bool keeps_alive_ = true;
  bool wants_head_only_ = false;
  bool is_advancing_ = false;
};

void HttpReply::send(const HttpResponse& response) const {
  if (const auto connection = connection_.lock()) connection->reply(response);
}

Fd HttpReply::take_socket() const {
  const auto connection = connection_.lock();
  return connection ? connection->take_socket() : Fd();
}

Result<std::unique_ptr<HttpServer>> HttpServer::create(EventLoop& loop, Fd listener, Options options) {
  std::unique_ptr<HttpServer> server(new HttpServer(loop, std::move(listener), std::move(options)));
  // Edge-triggered, so that running out of descriptors cannot spin the loop.
  server->watch_ = TRY(loop.watch(server->listener_.get(), EPOLLIN | EPOLLET,
                                  [self = server.get()](std::uint32_t) { self->accept_clients(); }));
  return server;
}

void HttpServer::accept_clients() {
  while (Fd socket{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    if (connections_.size() >= options_.max_connections) {
      const std::string reason = fmt::format("there are already {} connections", connections_.size());
      send_some(socket.get(), format_response(options_.refuse(503, reason), false));
      continue;
    }
    auto connection = std::make_shared<HttpConnection>(std::move(socket), options_);
    if (connection->watch(loop_)) connections_.push_back(std::move(connection));
  }
  accept_failed_ = errno != EAGAIN;
}

Deadline HttpServer::expire() {
  Deadline next = no_deadline;
  for (const auto& connection : connections_) {
    if (connection->deadline() != no_deadline && connection->deadline() <= Clock::now())
      connection->give_up();
    if (!connection->is_closed()) next = std::min(next, connection->deadline());
  }
  connections_.remove_if([](const auto& connection) { return connection->is_closed(); });
  if (accept_failed_) accept_clients();
  return next;
}

}  // namespace mayfly
