#include "lib/program/config_update.h"

#include <nlohmann/json.hpp>

#include "lib/base/json.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"

namespace mayfly {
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
  TRY(send_line(socket, {{"config", update.config},
                         {"certificate", update.certificate},
                         {"private_key", update.private_key},
                         {"token_secret", update.token_secret},
                         {"trial", update.is_trial},
                         {"draining", update.is_draining},
                         {"starting", update.is_starting},
                         {"replica", update.replica ? Json(*update.replica) : Json()}}));
  const Json line = TRY(read_line(socket));
  JsonObject answer(line);
  if (const auto error = answer.text("error"))
    return with_hint(fail("{}", *error), answer.text("hint").value_or(""));
  return answer.status();
}

Result<> receive_config(int socket, const std::function<Result<>(const ConfigUpdate&)>& apply) {
  const Json line = TRY(read_line(socket));
  JsonObject fields(line);
  const Result<> applied = apply({.config = fields.text("config").value_or(""),
                                  .certificate = fields.text("certificate").value_or(""),
                                  .private_key = fields.text("private_key").value_or(""),
                                  .token_secret = fields.text("token_secret").value_or(""),
                                  .is_trial = fields.boolean("trial").value_or(false),
                                  .is_draining = fields.boolean("draining").value_or(false),
                                  .is_starting = fields.boolean("starting").value_or(false),
                                  .replica = fields.integer("replica", 0, max_replicas - 1)});
  if (applied) return send_line(socket, Json::object());
  return send_line(socket, {{"error", applied.error().message}, {"hint", applied.error().hint}});
}

}  // namespace mayfly
