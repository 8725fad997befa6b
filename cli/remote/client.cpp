#include "cli/remote/client.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "lib/base/failpoint.h"
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "lib/base/unix_socket.h"

namespace mayfly::cli {
namespace {

constexpr const char* pool_variable = "MAYFLY_POOL";

// A tenant's default hosts are for clients that cannot name any. The CLI sends an empty list, so that a
// command with no --allow-host still has no network.
Result<std::string> policy_for_gateway(std::string_view body) {
  Json policy = TRY(parse_json(body));
  policy.erase("path_marks");
  if (!policy.contains("allow_hosts")) policy["allow_hosts"] = Json::array();
  return dump_json(policy);
}

}  // namespace

PoolClient::PoolClient() : path_(environment_variable(pool_variable).value_or("")) {}

void PoolClient::declare(Arguments& arguments) {
  arguments.option("--pool", "SOCKET|URL", path_, "Use this pool or gateway (default: $MAYFLY_POOL)");
}

Result<bool> PoolClient::is_chosen(bool emulate) const {
  // Unset the variable, so that --pool '' still holds if this command starts itself again.
  if (path_.empty()) ::unsetenv(pool_variable);
  if (path_.empty() || !emulate) return !path_.empty();
  return with_hint(fail("--emulate cannot be used with the pool at {}", path_),
                   "pass --pool '', or run the pool and its clients inside `mayfly emulate`");
}

Result<> PoolClient::start_own_if_unnamed(bool emulate) {
  if (TRY(is_chosen(emulate))) return {};
  return with_hint(fail("this command needs a pool"), "name one with --pool or MAYFLY_POOL");
}

Result<std::unique_ptr<ByteStream>> PoolClient::connect_here(std::vector<HttpField>& fields) const {
  const std::string start_one =
      "start one with `mayfly-pool --socket PATH` or `mayfly serve`, and name it with --pool or MAYFLY_POOL";
  if (path_.empty()) return with_hint(fail("this command needs a pool"), start_one);
  auto socket = connect_unix(path_);
  if (!socket) return with_hint(in_context("the pool", socket.error()), start_one);
  // A request may carry secrets, so it must not go to a socket that another user has put there.
  if (!peer_is_same_user(socket->get())) return fail("the pool at {} is another user's", path_);
  fields = {{"Host", "localhost"}};
  return std::make_unique<ByteStream>(std::move(*socket));
}

Result<std::unique_ptr<ByteStream>> PoolClient::connect_to_gateway(std::vector<HttpField>& fields) const {
  const auto url = GatewayUrl::parse(path_);
  if (!url) return in_context("the pool's URL", url.error());
  const std::string key(trim(environment_variable("MAYFLY_KEY").value_or("")));
  if (key.empty()) return with_hint(fail("the pool at {} needs a key", path_), "set MAYFLY_KEY");
  if (std::ranges::any_of(key, [](unsigned char byte) { return byte <= ' ' || byte >= 0x7f; }))
    return fail("MAYFLY_KEY holds a space or a control character");
  auto stream = dial(*url);
  if (!stream) return in_context("cannot connect to " + path_, stream.error());
  fields = {{"Host", url->server.text()}, {"Authorization", "Bearer " + key}};
  return stream;
}

Result<api::Request> PoolClient::send(const api::Target& target, std::optional<std::string_view> body) const {
  (void)failpoint(owner_step);
  std::string policy;
  if (is_remote() && target.route->placement == api::Placement::any_replica)
    body = policy = TRY(policy_for_gateway(body.value_or("")));
  std::vector<HttpField> fields;
  api::Request request(TRY(is_remote() ? connect_to_gateway(fields) : connect_here(fields)),
                       {.is_for_a_user = true});
  TRY(request.start(target, body, std::move(fields)));
  return request;
}

Result<> copy_log(const PoolClient& pool, std::string_view id, int file) {
  return TRY(pool.open(api::get_log(id))).receive([&](std::string_view lines) {
    return write_all(file, lines);
  });
}

Words notes_in(const Json& answer) { return JsonObject(answer).texts("notes"); }

}  // namespace mayfly::cli
