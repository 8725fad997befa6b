#include "gateway/tenant_client.h"

#include <array>
#include <nlohmann/json.hpp>

#include "gateway/cluster/routing.h"
#include "lib/base/error_kind.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"

namespace mayfly::gateway {
namespace {

constexpr std::size_t max_json_size = 64 * MiB;
constexpr Duration channel_timeout = std::chrono::seconds(10);

}  // namespace

TenantClient TenantClient::spanning(std::shared_ptr<const Peers> peers, bool is_draining) const {
  TenantClient client = *this;
  client.peers_ = std::move(peers);
  client.is_draining_ = is_draining;
  return client;
}

TenantClient TenantClient::at(unsigned replica) const {
  TenantClient client = *this;
  client.replica_ = replica;
  return client;
}

TenantClient TenantClient::without_client() const {
  TenantClient client = *this;
  client.client_socket_ = -1;
  return client;
}

Result<api::Request> TenantClient::connect() const {
  const api::Request::Options options{client_socket_, max_json_size};
  if (peers_ && replica_ && *replica_ != peers_->own())
    return api::Request(TRY(peers_->connect(*replica_, tenant_)), options);
  auto [ours, theirs] = TRY(make_socket_pair());
  if (!send_all(channel_, tenant_, std::array{theirs.get()}, after(channel_timeout)))
    return fail(ErrorKind::unavailable, "the pool is not taking requests");
  return api::Request(std::make_unique<ByteStream>(std::move(ours)), options);
}

Result<api::Request> TenantClient::send(const api::Target& target,
                                        std::optional<std::string_view> body) const {
  if (spans_replicas()) return open_somewhere(*this, target, body);
  api::Request request = TRY(connect());
  TRY(request.start(target, body));
  return request;
}

Result<Json> TenantClient::ask(const api::Target& target, std::string_view body,
                               const WaitLimit& limit) const {
  if (spans_replicas() && target.route->placement == api::Placement::every_replica)
    return gather(*this, target, body);
  return Client::ask(target, body, limit);
}

}  // namespace mayfly::gateway
