#include "gateway/server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <thread>

#include "gateway/routes.h"
#include "lib/api/refusal.h"
#include "lib/api/routes.h"

namespace mayfly::gateway {
namespace {

constexpr int accepts_per_turn = 64;

// The first byte of a TLS handshake (RFC 8446, section 5.1).
constexpr char handshake_record = 22;

// In E2B's API, too, DELETE removes something.
bool frees_something(const HttpHead& head) {
  const auto target = api::Target::parse(head.method, head.target);
  return target ? target->route->access == api::Access::always : head.method == "DELETE";
}

}  // namespace

std::shared_ptr<const Settings> Server::settings() {
  const std::lock_guard lock(mutex_);
  return settings_;
}

Result<> Server::apply(const ConfigUpdate& update) {
  auto settings = TRY(Settings::make(update));
  const std::lock_guard lock(mutex_);
  if (update.is_trial) return {};
  memory_.set_tenants(settings->tenants.size());
  settings_.swap(settings);
  return {};
}

bool Server::accept_clients(int listener, bool are_peers) {
  for (int count = 0; count < accepts_per_turn; ++count) {
    Fd socket(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) return errno == EAGAIN || errno == ECONNABORTED;
    admit(std::move(socket), are_peers);
  }
  return true;
}

void Server::admit(Fd socket, bool is_peer) {
  const auto now = settings();
  const int fd = socket.get();
  const int on = 1;
  ::setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  probe_when_idle(fd, now->peer_timeout);
  auto owned = std::make_unique<proxy::Stream>(std::move(socket));
  proxy::Stream& stream = *owned;
  const auto client = std::make_shared<ServerConnection>(std::move(owned), now->idle_timeout);
  const auto place = connections_.add(fd, std::min(max_connections_, now->max_connections));
  if (place) {
    try {
      std::thread([this, client, &stream, place, is_peer] {
        // Running out of memory ends this connection, and no other.
        try {
          serve(*client, stream, *place, is_peer);
        } catch (const std::exception& error) {
          report("mayfly-gateway", {fmt::format("a request failed: {}", error.what())});
        }
        connections_.remove(*place);
      }).detach();
      return;
    } catch (const std::system_error&) {
      connections_.remove(*place);
    }
  }
  if (!now->tls && !is_peer)
    turn_away(fd, api::error_response(
                      fail(ErrorKind::unavailable, "the gateway has too many connections").value()));
}

Result<> Server::start_tls(proxy::Stream& stream) {
  const auto now = settings();
  if (!now->tls) return {};

  const Deadline deadline = after(now->request_timeout);
  char first = 0;
  if (!wait_for(stream.fd(), POLLIN, deadline) || stream.peek({&first, 1}).bytes == 0) return hung_up();
  if (first != handshake_record)
    return fail(ErrorKind::invalid, "this gateway speaks TLS, so its URL starts with https://");
  proxy::TlsSession session(::SSL_new(now->tls.get()));
  if (!session || ::SSL_set_fd(session.get(), stream.fd()) != 1) return hung_up();
  ::SSL_set_accept_state(session.get());
  TRY(stream.start_tls(std::move(session)));
  if (!stream.finish_handshake(deadline)) return hung_up();
  return {};
}

void Server::serve(ServerConnection& client, proxy::Stream& stream, Connections::Place place, bool is_peer) {
  std::optional<std::string> peer_tenant;
  if (is_peer) {
    const auto now = settings();
    auto tenant = now->peers ? now->peers->accept(stream, after(now->request_timeout)) : hung_up();
    if (!tenant) return;
    peer_tenant = std::move(*tenant);
  }
  // What another replica asks of this one's pool goes no further, so no request can go round in a loop.
  const auto search_as = [&](const Tenant& tenant) {
    const auto now = settings();
    const TenantClient pool(pool_channel_, tenant.name, client.connection().fd());
    return peer_tenant.value_or("").empty() ? pool.spanning(now->peers, now->is_draining) : pool;
  };
  const auto act_for = [&](const Tenant& tenant) -> Result<TenantClient> {
    const auto now = settings();
    TRY(connections_.begin_request(place, tenant,
                                   {std::min(max_connections_, now->max_connections), now->tenants.size()},
                                   frees_something(client.head())));
    client.set_meter(std::bind_front(&SharedResource::Holding::grow, memory_.open(tenant.name)));
    return search_as(tenant);
  };
  const auto refuse = [&](const Error& error) {
    const bool has_left = error.errnum == EPIPE || error.errnum == ECANCELED;
    if (!has_left && !client.has_answered()) (void)client.answer(api::error_response(error));
  };
  if (const auto started = is_peer ? Result<>() : start_tls(stream); !started) {
    refuse(started.error());
    return client.close();
  }
  for (Duration idle = settings()->request_timeout;; idle = settings()->idle_timeout) {
    const auto has_request = client.read_head(idle, settings()->request_timeout);
    if (!has_request) refuse(has_request.error());
    if (!has_request.value_or(false)) break;
    // The settings are taken only now, so that a key that was revoked does not live on in an open connection.
    if (const auto served =
            serve_call({client, *settings(), act_for, search_as, watchers_, builds_, peer_tenant});
        !served)
      refuse(served.error());
    client.set_meter({});
    connections_.end_request(place);
    if (!client.is_reusable() || client.connection().has_output()) break;
  }
  client.close();
}

}  // namespace mayfly::gateway
