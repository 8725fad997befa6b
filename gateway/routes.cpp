#include "gateway/routes.h"

#include <nlohmann/json.hpp>

#include "gateway/cluster/routing.h"
#include "gateway/forward.h"
#include "lib/api/refusal.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::gateway {
namespace {

// As much as the pool takes.
constexpr std::size_t max_pool_body = 16 * MiB;

std::string_view bearer_key(const ServerConnection& client) {
  constexpr std::string_view scheme = "bearer ";
  const std::string_view value = client.field("authorization");
  return to_lower(value).starts_with(scheme) ? trim(value.substr(scheme.size())) : "";
}

Result<> ask_for_key(ServerConnection& client) {
  HttpResponse response =
      api::error_response({.message = bearer_key(client).empty() ? "the request has no key"
                                                                 : "the gateway does not know this key",
                           .hint = "set MAYFLY_KEY, or send it as `Authorization: Bearer KEY`",
                           .kind = ErrorKind::forbidden});
  response.status = 401;
  response.fields = {{"WWW-Authenticate", "Bearer realm=\"mayfly\""}};
  return client.answer(response);
}

// None of the client's fields is passed on: the pool needs none, and must not see the key.
Result<> pass_to_pool(ServerConnection& client, api::Request pool) {
  return forward(client, pool.connection(), client.head().target, {{"Host", "localhost"}});
}

Result<> pass_answer_on(ServerConnection& client, api::Request answer) {
  const auto accepted = answer.read_head();
  const HttpHead& head = answer.head();
  if (!accepted && answer.refusal().empty()) return accepted;
  TRY(client.start_stream(head.status, end_to_end_fields(head), head.content_length));
  TRY(client.send(answer.refusal()));
  for (std::string chunk; accepted && !(chunk = TRY(answer.read_chunk())).empty();) TRY(client.send(chunk));
  return client.end_stream();
}

// A part must not pass for the whole, so every replica has to answer.
Result<> pass_answers_on(ServerConnection& client, const TenantClient& pool, const api::Target& target) {
  for (const unsigned replica : pool.peers()->members()) {
    api::Request answer = TRY(pool.at(replica).open(target));
    TRY(answer.read_head());
    if (!client.has_answered()) TRY(client.start_stream(200, end_to_end_fields(answer.head()), std::nullopt));
    TRY(answer.receive([&](std::string_view chunk) { return client.send(chunk); }));
  }
  return client.end_stream();
}

Result<> serve_from_cluster(ServerConnection& client, const TenantClient& pool) {
  const auto target = api::Target::parse(client.head().method, client.head().target);
  if (!target) return pass_to_pool(client, TRY(pool.connect()));
  if (target->route->placement == api::Placement::each_in_turn) return pass_answers_on(client, pool, *target);
  if (!depends_on_body(*target))
    return pass_to_pool(client, TRY(pool.at(TRY(find_replica(pool, *target))).connect()));
  const std::string body = TRY(client.read_body(max_pool_body));
  const api::Placement placement = target->route->placement;
  if (placement == api::Placement::every_replica) {
    const Json gathered = TRY(gather(pool, *target, body));
    return client.answer({200, dump_json(gathered) + "\n"});
  }
  if (placement == api::Placement::any_replica) TRY(check_name_is_free(pool, api::inspect_sandbox, body));
  return pass_answer_on(client, TRY(pool.open(*target, body)));
}

Result<> serve_pool_api(const Call& call) {
  const Tenant* tenant = call.settings.tenant_with_key(bearer_key(call.client));
  if (tenant == nullptr) return ask_for_key(call.client);
  const TenantClient pool = TRY(call.act_for(*tenant));
  return pool.spans_replicas() ? serve_from_cluster(call.client, pool)
                               : pass_to_pool(call.client, TRY(pool.connect()));
}

Result<> serve_peer(const Call& call, const std::string& name) {
  ServerConnection& client = call.client;
  const Tenant* tenant = call.settings.tenant_named(name);
  if (tenant == nullptr)
    return fail(ErrorKind::unavailable, "a replica does not know the tenant '{}' yet", name);
  const auto target = api::Target::parse(client.head().method, client.head().target);
  if (call.settings.is_draining && target && target->route->placement == api::Placement::any_replica)
    return fail(ErrorKind::unavailable, "no replica takes new sandboxes now");
  auto served = pass_to_pool(client, TRY(TRY(call.act_for(*tenant)).connect()));
  // The other replica takes a refusal to mean that nothing was done, so after a failure here it must get no
  // answer at all.
  if (!served) return hung_up();
  return served;
}

Result<> serve_metrics(const Call& call) {
  if (!call.settings.may_read_metrics(bearer_key(call.client))) return ask_for_key(call.client);
  return pass_to_pool(call.client, TRY(call.search_as({.name = api::metrics_reader}).connect()));
}

Result<> serve_probe(const Call& call) {
  if (const std::string& method = call.client.head().method; method != "GET" && method != "HEAD") {
    HttpResponse response = api::error_response(
        fail(ErrorKind::method_not_allowed, "{} takes GET or HEAD", call.client.path()).value());
    response.fields = {{"Allow", "GET, HEAD"}};
    return call.client.answer(response);
  }
  if (call.client.path() == "/readyz" && call.settings.is_draining)
    return fail(ErrorKind::unavailable, "the pool takes no new sandboxes now");
  if (call.client.path() == "/readyz") {
    const auto ready =
        call.search_as({.name = api::metrics_reader}).spanning(nullptr, false).call(api::get_readiness());
    // Strangers may ask, so the pool's reason stays here. A pool that is merely busy is ready.
    if (!ready && ready.error().kind != ErrorKind::full)
      return fail(ErrorKind::unavailable, "the pool cannot start a sandbox now");
  }
  return call.client.answer({200, "ok\n", "text/plain"});
}

}  // namespace

bool Call::is_for_another(unsigned replica) const {
  return settings.peers && !peer_tenant && replica != settings.peers->own() &&
         settings.peers->members().contains(replica);
}

Result<> Call::pass_to(unsigned replica) const {
  HttpConnection peer(TRY(settings.peers->connect(replica, "")), HttpReader::Kind::responses);
  return forward(client, peer, client.head().target, end_to_end_fields(client.head()));
}

Result<> serve_call(const Call& call) {
  const std::string_view path = call.client.path();
  if (call.settings.is_starting) return fail(ErrorKind::unavailable, "the pool is starting");
  // A client that came back on this connection would find it closed at some later moment.
  if (call.settings.is_draining && call.settings.peers) call.client.refuse_reuse();
  if (call.peer_tenant && !call.peer_tenant->empty()) return serve_peer(call, *call.peer_tenant);
  // A guest's server may have any path, so this comes first.
  if (e2b::is_for_a_sandbox(call.client)) return e2b::serve_sandbox(call);
  if (e2b::is_for_control(path)) return e2b::serve_control(call);
  if (path.starts_with("/v1/")) return serve_pool_api(call);
  if (path == "/metrics" && !call.settings.metrics_key_hash.empty()) return serve_metrics(call);
  if (path == "/healthz" || path == "/readyz") return serve_probe(call);
  return fail(ErrorKind::not_found, "there is no route {}", path);
}

}  // namespace mayfly::gateway
