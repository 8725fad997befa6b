#include "lib/program/config_update.h"

#include "lib/base/json_fields.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"

namespace mayfly {

MAYFLY_FIELDS(GatewayTenant, name, key_hashes, allow_hosts, max_requests)
MAYFLY_FIELDS(GatewayConfig, tenants, metrics_key_hash, domain, max_connections, request_timeout,
              idle_timeout, peer_timeout)
MAYFLY_FIELDS(ConfigUpdate, config, gateway, certificate, private_key, token_secret, is_trial, is_draining,
              is_starting, replica)

namespace {

constexpr std::size_t max_line = 16 * MiB;

Failure gone() { return Failure(Error{.message = "it has ended", .errnum = EPIPE}); }

// The two sides take turns, so nothing can follow a line.
Result<Json> read_line(int socket) {
  std::string line;
  for (std::string buffer(16 * KiB, '\0'); !line.ends_with('\n');) {
    const std::size_t count = read_some(socket, buffer).value_or(0);
    if (count == 0 || line.size() > max_line) return gone();
    line.append(buffer, 0, count);
  }
  return parse_json(line);
}

Result<> send_line(int socket, const Json& value) {
  if (!send_all(socket, dump_json(value) + "\n")) return gone();
  return {};
}

}  // namespace

Result<> send_config(int socket, const ConfigUpdate& update) {
  TRY(send_line(socket, update));
  const Json line = TRY(read_line(socket));
  JsonObject answer(line);
  if (const auto error = answer.text("error"))
    return with_hint(fail("{}", *error), answer.text("hint").value_or(""));
  return answer.status();
}

Result<> receive_config(int socket, const std::function<Result<>(const ConfigUpdate&)>& apply) {
  const Result<> applied =
      read_fields<ConfigUpdate>(TRY(read_line(socket)), "the configuration").and_then(apply);
  if (applied) return send_line(socket, Json::object());
  return send_line(socket, {{"error", applied.error().message}, {"hint", applied.error().hint}});
}

}  // namespace mayfly
