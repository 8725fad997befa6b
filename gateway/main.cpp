// mayfly-gateway: lets clients on the network use a pool, each as the tenant whose key it has.
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "gateway/confinement.h"
#include "gateway/server.h"
#include "lib/base/version.h"
#include "proxy/confinement.h"

namespace mayfly::gateway {
namespace {

using namespace std::chrono_literals;

// The descriptors that it starts with.
constexpr int owner = STDIN_FILENO;  // lib/program/config_update.h
constexpr int listener = 3;
constexpr int pool_channel = 4;
constexpr int reload_event = 5;
constexpr int peer_listener = 6;  // in a cluster, as is peers_channel

constexpr std::size_t descriptors_per_connection = 4;
constexpr std::size_t spare_descriptors = 128;

constexpr std::string_view usage =
    "Usage: mayfly-gateway [--version]\n\n"
    "A pool's front door on the network: TLS, keys and tenants. `mayfly serve` starts it.\n\n"
    "Examples:\n"
    "  mayfly serve --write-env mayfly.env\n";

// It can read no file, so it asks its owner to.
void ask_for_reload(int) {
  const int saved = errno;
  signal_event(reload_event);
  errno = saved;
}

void serve_until_stopped(Server& server) {
  bool accepting = true;
  for (Deadline next_check = Clock::now();;) {
    const auto settings = server.settings();
    const bool listens = settings && accepting;
    std::array<pollfd, 3> fds{{{owner, POLLIN},
                               {listens ? listener : -1, POLLIN},
                               {listens && settings->peers ? peer_listener : -1, POLLIN}}};
    const Deadline wake = !accepting ? after(100ms) : server.connections().empty() ? no_deadline : next_check;
    ::poll(fds.data(), fds.size(), poll_timeout(wake));
    if (fds[0].revents != 0 && !receive_config(owner, std::bind_front(&Server::apply, &server))) return;
    accepting = (fds[1].revents == 0 || server.accept_clients(listener, false)) &&
                (fds[2].revents == 0 || server.accept_clients(peer_listener, true));
    if (!settings || Clock::now() < next_check) continue;
    server.connections().cut_off_vanished(settings->peer_timeout);
    next_check = after(settings->peer_timeout / 6);
  }
}

// Returns only if it cannot start.
Result<> start() {
  const std::size_t descriptors =
      TRY(proxy::allow_descriptors(spare_descriptors + descriptors_per_connection * most_connections));
  if (descriptors < spare_descriptors + descriptors_per_connection)
    return fail("it may open only {} files; raise `ulimit -Hn`", descriptors);
  for (const int socket : {owner, listener, pool_channel}) TRY(set_nonblocking(socket));
  for (const int socket : {peer_listener, peers_channel}) (void)set_nonblocking(socket);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGHUP, ask_for_reload);
  // The host's openssl.cnf must not weaken the gateway, or load modules into it.
  if (::OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr) != 1)
    return proxy::fail_openssl("cannot start OpenSSL");
  TRY(confine());

  Server server(pool_channel, (descriptors - spare_descriptors) / descriptors_per_connection);
  serve_until_stopped(server);
  const bool is_replica = server.settings() && server.settings()->peers;
  // The owner has these too, so closing them would leave clients waiting.
  ::shutdown(listener, SHUT_RDWR);
  if (is_replica) ::shutdown(peer_listener, SHUT_RDWR);
  // A replica may still carry streams of the others' sandboxes. Whoever stops it decides how long they get.
  server.connections().wait_for_requests(after(is_replica ? Duration(24h) : 5s));
  ::_exit(0);
}

int run(std::span<char*> arguments) {
  const std::string_view first = arguments.empty() ? "" : arguments[0];
  if (first == "--version") return write_all(STDOUT_FILENO, "mayfly-gateway " MAYFLY_VERSION "\n") ? 0 : 1;
  if (first == "--help" || first == "-h") return write_all(STDOUT_FILENO, usage) ? 0 : 1;
  int listens = 0;
  socklen_t size = sizeof listens;
  ::getsockopt(listener, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
  if (!arguments.empty() || listens == 0) {
    (void)write_all(STDERR_FILENO, usage);
    return 2;
  }
  report("mayfly-gateway", start().error());
  return 1;
}

}  // namespace
}  // namespace mayfly::gateway

int main(int argc, char** argv) { return mayfly::gateway::run({argv + std::min(argc, 1), argv + argc}); }
