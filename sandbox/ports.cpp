#include "sandbox/ports.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <nlohmann/json.hpp>

#include "lib/base/duplex.h"
#include "lib/base/error_kind.h"
#include "lib/rules/rule.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;

// For what a task sent just before it ended to reach its client.
constexpr Duration closing_grace = 1s;

void set_option(int socket, int level, int name, int value) {
  ::setsockopt(socket, level, name, &value, sizeof value);
}

// The port lies at the same place in both families' addresses.
std::uint16_t port_of(const sockaddr_storage& address) {
  return ntohs(reinterpret_cast<const sockaddr_in&>(address).sin_port);
}

// So that the client does not take a failure for the end of an answer.
void reset_on_close(int socket) {
  const linger at_once{1, 0};
  ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace

Result<Fd> listen_on_host(PortSpec& port) {
  sockaddr_storage address = rules::Address::parse(port.address)->with_port(port.host_port);
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  Fd socket(::socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket) set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (!socket || ::bind(socket.get(), generic, size) != 0 || ::listen(socket.get(), SOMAXCONN) != 0 ||
      ::getsockname(socket.get(), generic, &size) != 0) {
    return blame<Fd>("ports", fail_errno("cannot publish a port at {}", port.host_side()));
  }
  port.host_port = port_of(address);
  // Accepted sockets inherit these. The probes find a client that has vanished.
  set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set_option(socket.get(), IPPROTO_TCP, TCP_KEEPINTVL, 10);
  return socket;
}

Result<PortSpec> Ports::publish(PortSpec port) {
  const std::lock_guard lock(mutex_);
  for (const Listener& listener : listeners_) {
    const PortSpec& known = listener.port;
    const bool fits =
        known.address == port.address && (port.host_port == 0 || port.host_port == known.host_port);
    if (fits && known.guest_port == port.guest_port) return known;
  }
  if (listeners_.size() == max_ports)
    return fail(ErrorKind::full, "the sandbox has {} published ports already", max_ports);
  Fd socket = TRY(listen_on_host(port));
  listeners_.push_back({port, std::move(socket)});
  if (dial_) start(listeners_.back());
  return port;
}

Result<> Ports::unpublish(std::uint16_t host_port) {
  std::list<Listener> removed;  // its thread is joined once the mutex is free
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find(listeners_, host_port, [](const Listener& one) { return one.port.host_port; });
  if (found == listeners_.end())
    return fail(ErrorKind::not_found, "the sandbox has published nothing at port {}", host_port);
  removed.splice(removed.end(), listeners_, found);
  return {};
}

std::vector<PortSpec> Ports::list() const {
  const std::lock_guard lock(mutex_);
  std::vector<PortSpec> ports;
  for (const Listener& listener : listeners_) ports.push_back(listener.port);
  return ports;
}

void Ports::open(BoundaryLog& log, Dial dial) {
  const std::lock_guard lock(mutex_);
  log_ = &log;
  dial_ = std::move(dial);
  for (Listener& listener : listeners_) start(listener);
}

void Ports::start(Listener& listener) {
  listener.thread = std::jthread([this, &listener](const std::stop_token& stop) {
    accept_clients(stop, listener.socket.get(), listener.port.guest_port);
  });
}

void Ports::accept_clients(const std::stop_token& stop, int socket, std::uint16_t guest_port) {
  const std::stop_callback on_stop(stop, [socket] { ::shutdown(socket, SHUT_RDWR); });
  while (wait_for(socket, POLLIN, no_deadline) && !stop.stop_requested()) {
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    auto* generic = reinterpret_cast<sockaddr*>(&peer);
    if (Fd client{::accept4(socket, generic, &size, SOCK_NONBLOCK | SOCK_CLOEXEC)}) {
      serve(std::move(client), guest_port,
            rules::Authority{rules::Address::from_socket(generic).text(), port_of(peer)}.text());
    } else {
      // With no descriptor to spare the listener stays readable. The pause avoids spinning.
      std::this_thread::sleep_for(10ms);
    }
  }
}

void Ports::serve(Fd client, std::uint16_t guest_port, std::string peer) {
  const std::lock_guard lock(mutex_);
  try {
    std::thread([this, client = std::move(client), guest_port, peer = std::move(peer)]() mutable {
      if (!carry(client.get(), guest_port, peer)) reset_on_close(client.get());
      client.reset();
      const std::lock_guard leaving(mutex_);
      --threads_;
      last_closed_ = Clock::now();
      idle_.notify_all();
    }).detach();
    ++threads_;
  } catch (const std::system_error& error) {
    log_->record(LogEvent::inbound,
                 {{"port", guest_port}, {"bytes_in", 0}, {"bytes_out", 0}, {"error", error.what()}});
  }
}

Result<> Ports::carry(int socket, std::uint16_t guest_port, const std::string& peer,
                      const std::function<Result<>()>& on_connected) {
  CarriedBytes bytes;
  auto carried = [&]() -> Result<> {
    const Quota::Room room = TRY(connections_.take());
    const auto channel = TRY(dial_(guest_port));
    const Fd cut = TRY(make_event());
    const std::stop_callback on_cut(cut_.get_token(), [&] {
      signal_event(cut.get());
      channel->close();
    });
    if (auto connected = channel->await_done(); !connected)
      return of_kind(ErrorKind::conflict, Failure(connected.error()));
    if (on_connected) TRY(on_connected());
    bytes = carry_both_ways(socket, channel->socket(), cut.get());
    return bytes.was_stopped ? fail("the sandbox ended") : Result<>();
  }();
  Json record{{"port", guest_port}, {"peer", peer}, {"bytes_in", bytes.forth}, {"bytes_out", bytes.back}};
  if (!carried) record["error"] = carried.error().message;
  log_->record(LogEvent::inbound, record);
  return carried;
}

Clock::time_point Ports::last_used() const {
  const std::lock_guard lock(mutex_);
  return threads_ > 0 ? Clock::now() : last_closed_;
}

void Ports::close() {
  std::unique_lock lock(mutex_);
  std::list<Listener> listeners = std::exchange(listeners_, {});
  lock.unlock();
  listeners.clear();
  lock.lock();
  const auto is_idle = [&] { return threads_ == 0; };
  idle_.wait_for(lock, closing_grace, is_idle);
  cut_connections();
  idle_.wait(lock, is_idle);
}

}  // namespace mayfly
