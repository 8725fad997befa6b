#include "gateway/routes.h"

#include "base/text.h"
#include "gateway/e2b/routes.h"
#include "gateway/forward.h"
#include "pool/refusal.h"

namespace mayfly::gateway {
namespace {

std::string_view bearer_key(const Client& client) {
  constexpr std::string_view scheme = "bearer ";
  const std::string_view value = client.field("authorization");
  return to_lower(value).starts_with(scheme) ? trim(value.substr(scheme.size())) : "";
}

Result<> ask_for_key(Client& client) {
  HttpResponse response =
      pool::error_response({.message = bearer_key(client).empty() ? "the request has no key"
                                                                  : "the gateway does not know this key",
                            .hint = "set MAYFLY_KEY, or send it as `Authorization: Bearer KEY`",
                            .kind = ErrorKind::forbidden});
  response.status = 401;
  response.more_headers = "WWW-Authenticate: Bearer realm=\"mayfly\"\r\n";
  return client.answer(response);
}

// None of the client's fields is passed on: the pool needs none, and must not see the key.
Result<> serve_pool_api(const Call& call) {
  const Tenant* tenant = call.settings.tenant_with_key(bearer_key(call.client));
  if (tenant == nullptr) return ask_for_key(call.client);
  Upstream pool = TRY(TRY(call.act_for(*tenant)).connect());
  return forward(call.client, pool.link(), call.client.head().target, {{"Host", "localhost"}});
}

Result<> serve_probe(const Call& call) {
  if (const std::string& method = call.client.head().method; method != "GET" && method != "HEAD") {
    HttpResponse response = pool::error_response(
        fail(ErrorKind::method_not_allowed, "{} takes GET or HEAD", call.client.path()).value());
    response.more_headers = "Allow: GET, HEAD\r\n";
    return call.client.answer(response);
  }
  if (call.client.path() == "/readyz" && call.settings.is_draining)
    return fail(ErrorKind::unavailable, "the pool is shutting down");
  return call.client.answer({200, "ok\n", "text/plain"});
}

}  // namespace

Result<> serve_call(const Call& call) {
  const std::string_view path = call.client.path();
  // A guest's server may have any path, so this comes first.
  if (e2b::is_for_a_sandbox(call.client)) return e2b::serve_sandbox(call);
  if (e2b::is_for_control(path)) return e2b::serve_control(call);
  if (path.starts_with("/v1/")) return serve_pool_api(call);
  if (path == "/healthz" || path == "/readyz") return serve_probe(call);
  return fail(ErrorKind::not_found, "there is no route {}", path);
}

}  // namespace mayfly::gateway
