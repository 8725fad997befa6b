#include "pool/server/routes.h"

#include <array>
#include <nlohmann/json.hpp>

#include "lib/api/refusal.h"
#include "lib/base/failpoint.h"
#include "lib/base/text.h"
#include "pool/wiping.h"

namespace mayfly::pool {
namespace {

#define MAYFLY_HANDLER(name, ...) name,
constexpr std::array handlers{MAYFLY_ROUTES(MAYFLY_HANDLER)};  // in the order of api::routes
#undef MAYFLY_HANDLER

// Does nothing for the pool's own user. For a tenant it sets `call.tenant`, and turns `call.id` into the id
// of a sandbox that is the tenant's own, so that no handler has to check that.
Result<> admit_tenant(Call& call, const api::Target& target) {
  const std::string& name = call.client.tenant();
  if (name.empty() ||
      (name == api::metrics_reader && (target.is(api::get_metrics) || target.is(api::get_readiness))))
    return {};
  call.tenant = TRY(call.pool.ledger().find(name));
  call.client.set_meter(call.pool.ledger().memory_meter(name));
  call.client.set_storage_meter({});
  if (target.route->path.starts_with(api::inspect_sandbox.path))
    call.id = TRY(call.pool.log_of(call.id, name)).sandbox;
  if (target.route->access == api::Access::always) return {};
  if (target.route->access == api::Access::tenants) {
    call.client.set_storage_meter(
        std::bind_front(&Storage::charge, &call.pool.ledger().account(name).storage));
    return call.pool.ledger().admit_request(name);
  }
  if (target.is(api::publish_port)) {
    return with_hint(fail(ErrorKind::forbidden, "a tenant can publish no port on the server"),
                     "connect through the route /tunnel, as `mayfly port` does");
  }
  return fail(ErrorKind::forbidden, "{} is not for tenants", target.route->path);
}

Result<> dispatch(Pool& pool, Connection& client) {
  TRY(client.read_head());
  const api::Target target = TRY(api::Target::parse(client.method(), client.target()));
  if (target.route->query == api::Query::no_query && !target.query.empty())
    return fail(ErrorKind::invalid, "{} takes no query, but got '{}'", target.route->path, target.query);
  Call call{pool, client, target.id, target.item};
  TRY(admit_tenant(call, target));
  (void)failpoint(owner_step);
  try {
    auto served = handlers[std::ranges::find(api::routes, target.route) - api::routes.begin()](call);
    wipe_stack();
    return served;
  } catch (const std::system_error& error) {
    return fail(ErrorKind::unavailable, "the pool cannot start another thread: {}", error.what());
  }
}

}  // namespace

Result<> get_metrics(const Call& call) {
  call.client.answer(
      {200, call.pool.metrics().text(call.pool.gauges()), "text/plain; version=0.0.4; charset=utf-8"});
  return {};
}

Result<> get_readiness(const Call& call) {
  TRY(call.pool.ledger().check_reserve());
  return call.answer_empty();
}

BlobStore::Meter Call::upload_meter() const {
  if (tenant) return pool.ledger().account(tenant->name).storage.upload_meter(tenant->max_sent);
  return [](std::uint64_t) { return Result<>(); };
}

Result<> Call::answer(int status, const Json& body) const {
  (void)failpoint(owner_step);
  client.answer({status, dump_json(body) + "\n"});
  return {};
}

Result<> Call::answer_empty() const {
  client.answer({});
  return {};
}

std::vector<std::shared_ptr<Session>> Call::sessions() const {
  auto all = pool.sessions();
  if (tenant) std::erase_if(all, [&](const auto& session) { return session->info().tenant != tenant->name; });
  return all;
}

void serve_request(Pool& pool, Connection& client) {
  const auto served = dispatch(pool, client);
  client.set_meter({});
  if (served) return;
  if (client.is_streaming()) return client.break_off();
  HttpResponse response = api::error_response(served.error());
  if (served.error().kind == ErrorKind::method_not_allowed)
    response.fields = {{"Allow", join(api::methods_for(client.target()), ", ")}};
  pool.metrics().count_refusal(response.status);
  client.answer(response);
}

}  // namespace mayfly::pool
