// Requests for one sandbox: whose it is, whether the client may reach it, and which of its ports is meant.

#include <array>
#include <mutex>

#include "gateway/cluster/routing.h"
#include "gateway/e2b/connect.h"
#include "gateway/e2b/guest.h"
#include "gateway/e2b/sandbox_info.h"
#include "gateway/e2b/tokens.h"
#include "gateway/forward.h"
#include "gateway/routes.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::gateway::e2b {
namespace {

constexpr std::uint16_t envd_port = 49983;
constexpr std::uint16_t interpreter_port = 49999;
constexpr std::array token_fields{"x-access-token", "e2b-traffic-access-token"};

struct Address {
  std::string id;  // empty for a signed URL at the gateway's own name, which names no sandbox
  std::uint16_t port = envd_port;
};

// From two fields, or from a host name such as 3000-ID.example.com.
std::optional<Address> address_of(const ServerConnection& client) {
  if (const std::string_view id = client.field("e2b-sandbox-id"); !id.empty()) {
    const std::string_view port = client.field("e2b-sandbox-port");
    return Address{std::string(id), port.empty() ? envd_port : parse_number<std::uint16_t>(port).value_or(0)};
  }
  const std::string host = to_lower(client.field("host"));
  const auto parts = split(std::string_view(host).substr(0, host.find('.')), '-');
  const auto port = parts.size() == 2 ? parse_number<std::uint16_t>(parts[0]) : std::nullopt;
  if (port && parts[1].size() == 12 && from_hex(parts[1])) return Address{std::string(parts[1]), *port};
  return client.path() == "/files" ? std::optional(Address()) : std::nullopt;
}

// The SDKs manage the interpreter's contexts with the traffic token alone. That runs none of the client's
// code.
bool takes_traffic_token(std::uint16_t port, std::string_view path) {
  return port != envd_port &&
         (port != interpreter_port || path == "/health" || path.starts_with("/contexts"));
}

// For a request with no token. Strangers can cause a search, so only one runs at a time.
Result<const Tenant*> search(const Call& call, Address& address, const Query& query) {
  const bool is_own_port = address.port == envd_port || address.port == interpreter_port;
  if (is_own_port && !query.contains("signature")) return nullptr;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  for (const Tenant& tenant : call.settings.tenants) {
    const TenantClient pool = call.search_as(tenant);
    if (!is_own_port) {
      const auto sandbox = api::read<api::SandboxInfo>(pool.call(api::inspect_sandbox(address.id)));
      if (sandbox && sandbox->id == address.id && Marks::of(*sandbox).is_public) return &tenant;
      continue;
    }
    const auto all = TRY(api::read<api::SandboxList>(pool.call(api::list_sandboxes())));
    for (const auto& sandbox : all.sandboxes) {
      const std::string& id = sandbox.id;
      if (!is_signed(query, call.client.head().method == "POST", token_for(call.settings, tenant.name, id)))
        continue;
      if (!address.id.empty() && address.id != id) continue;
      address.id = id;
      return &tenant;
    }
  }
  return nullptr;
}

// The client's key and tokens are removed, so that the guest cannot see them.
Result<> serve_port(const Guest& guest, std::uint16_t port) {
  auto tunnel = guest.pool.tunnel(guest.id, port);
  if (!tunnel && tunnel.error().kind == ErrorKind::conflict && !guest.is_gone(tunnel.error()))
    return answer_error(guest.client, {"The sandbox is running but port is not open"}, 502);
  if (!tunnel) return Failure(tunnel.error());
  auto fields = end_to_end_fields(guest.client.head());
  std::erase_if(fields, [](const HttpField& field) {
    return field.is("x-api-key") ||
           std::ranges::any_of(token_fields, [&](const char* name) { return field.is(name); });
  });
  return forward(guest.client, tunnel->connection(), guest.client.head().target, std::move(fields));
}

Result<> serve_envd(Guest& guest, Watchers& watchers, Query query) {
  ServerConnection& client = guest.client;
  const std::string_view path = client.path();
  const std::string& method = client.head().method;
  TRY(guest.take_defaults());
  if (path == "/files") {
    if (!query["username"].empty()) guest.user = query["username"];
    if (method == "GET" || method == "HEAD") return download(guest, query["path"]);
    if (method == "POST") return upload(guest, query["path"]);
  }
  for (const auto& [service, methods] : {std::pair("/process.Process/", process_methods()),
                                         {"/filesystem.Filesystem/", filesystem_methods()}}) {
    for (const NamedMethod& one : methods) {
      if (path == service + std::string(one.name)) return Rpc(guest, watchers).serve(one.call, one.streams);
    }
  }
  return answer_error(client, {fmt::format("{} {} is not served", method, path)}, 501);
}

Result<> serve_guest(Guest& guest, const Call& call, std::uint16_t port, Query query) {
  if (port != envd_port && port != interpreter_port) return serve_port(guest, port);
  if (guest.client.path() == "/health") {
    const auto sandbox = TRY(guest.inspect());
    return state_of(sandbox) == "running" ? answer(guest.client, 204, {}) : guest.answer_gone();
  }
  return port == envd_port ? serve_envd(guest, call.watchers, std::move(query)) : serve_interpreter(guest);
}

Result<> admit_and_serve(const Call& call) {
  ServerConnection& client = call.client;
  Address address = address_of(client).value_or(Address());
  if (address.port == 0)
    return fail(ErrorKind::invalid, "the sandbox's port is not a number from 1 to 65535");
  Query query;
  if (address.port == envd_port && client.path() == "/files")
    query = TRY(parse_query(client.query(), {"path", "username", "signature", "signature_expiration"}));
  const Tenant* tenant = nullptr;
  for (const char* name : token_fields) {
    if (tenant == nullptr)
      tenant = tenant_with_token(call.settings, client.field(name), address.id,
                                 takes_traffic_token(address.port, client.path()));
  }
  if (tenant == nullptr) tenant = TRY(search(call, address, query));
  if (tenant == nullptr) {
    return answer_error(
        client,
        {"the request has neither the sandbox's token nor a valid signature: commands, files and code need "
         "X-Access-Token, and ports E2B-Traffic-Access-Token"},
        401);
  }
  auto pool = TRY(call.act_for(*tenant));
  Guest guest{client, std::move(pool), address.id};
  // The sandbox's own replica has its polled watches and its ports' tunnels.
  if (const auto replica = replica_in(address.id); replica && call.is_for_another(*replica))
    return call.pass_to(*replica);
  const auto served = serve_guest(guest, call, address.port, std::move(query));
  if (served || client.has_answered()) return served;
  const Error& error = served.error();
  if (guest.is_gone(error)) return guest.answer_gone();
  const bool is_disk_full = error.kind == ErrorKind::too_large && error.field == "path";
  return answer_error(client, error, is_disk_full ? 507 : error.kind == ErrorKind::no_such_user ? 401 : 0);
}

}  // namespace

bool is_for_a_sandbox(const ServerConnection& client) { return address_of(client).has_value(); }

Result<> serve_sandbox(const Call& call) {
  const auto served = admit_and_serve(call);
  return served ? served : answer_error(call.client, served.error());
}

}  // namespace mayfly::gateway::e2b
