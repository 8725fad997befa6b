#include "cli/remote/port_forwards.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "cli/streams.h"
#include "lib/base/duplex.h"
#include "lib/base/unix_socket.h"
#include "sandbox/ports.h"

namespace mayfly::cli {
namespace {

void carry(const PoolClient& pool, const std::string& sandbox, std::uint16_t port, const Fd& client) {
  auto tunnel = pool.tunnel(sandbox, port);
  // The guest's first bytes may have come along with the answer.
  if (tunnel && send_all(client.get(), tunnel->connection().unread()))
    carry_both_ways(client.get(), tunnel->connection().fd(), -1);
  // So that the client does not take a failure for the end of an answer.
  const linger at_once{1, 0};
  if (!tunnel) ::setsockopt(client.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

void accept_clients(const PoolClient& pool, const std::string& sandbox, std::uint16_t port,
                    const Fd& listener) {
  const auto connections = std::make_shared<Quota>(Ports::max_connections, "connections");
  while (wait_for(listener.get(), POLLIN, no_deadline)) {
    Fd client(::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    // With no descriptor to spare the listener stays readable. The pause avoids spinning.
    if (!client) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    auto room = connections->take();
    if (!client || !room) continue;
    std::thread([=, held = std::move(*room), socket = std::move(client)] {
      carry(pool, sandbox, port, socket);
    }).detach();
  }
}

}  // namespace

Result<PortForwards> PortForwards::listen(const PoolClient& pool, std::vector<PortSpec> ports) {
  PortForwards forwards;
  forwards.pool_ = pool;
  for (PortSpec& port : ports) forwards.listeners_.push_back(TRY(listen_on_host(port)));
  forwards.ports_ = std::move(ports);
  return forwards;
}

Result<PortForwards> PortForwards::take_from(Json& body, const PoolClient& pool, const Spec& spec) {
  if (!pool.is_remote()) return PortForwards();
  body.erase("ports");
  PortForwards forwards = TRY(listen(pool, spec.ports));
  for (std::size_t index = 0; index < spec.ports.size(); ++index) {
    const PortSpec& port = forwards.ports_[index];
    if (spec.ports[index].host_port == 0)
      tell_user(fmt::format("port {} is published at {}", port.guest_port, port.host_side()));
  }
  return forwards;
}

void PortForwards::serve(const std::string& sandbox) {
  for (std::size_t index = 0; index < ports_.size(); ++index)
    std::thread(accept_clients, pool_, sandbox, ports_[index].guest_port, std::move(listeners_[index]))
        .detach();
}

Result<bool> continue_in_background(std::string_view purpose) {
  const Fd nothing = TRY(open_file("/dev/null", O_RDWR));
  if (TRY(check(::fork(), "cannot start a process for {}", purpose)) != 0) return false;
  ::setsid();
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(nothing.get(), stream);
  return true;
}

Result<> PortForwards::leave_serving(const std::string& sandbox) {
  if (ports_.empty()) return {};
  if (!TRY(continue_in_background("the ports"))) return {};
  serve(sandbox);
  if (auto log = pool_.open(api::get_log(sandbox).with("follow", true)))
    (void)log->receive([](std::string_view) { return Result<>(); });
  ::_exit(0);
}

}  // namespace mayfly::cli
