// Reaching the servers in a sandbox.
#include <nlohmann/json.hpp>

#include "lib/api/refusal.h"
#include "pool/server/requests.h"
#include "pool/server/routes.h"

namespace mayfly::pool {
namespace {

api::PortInfo describe(const PortSpec& port) {
  return {port.address, port.host_port, port.guest_port, port.host_side()};
}

}  // namespace

Result<> list_ports(const Call& call) {
  const auto session = TRY(call.pool.find(call.id));
  const auto sandbox = TRY(session->use(Session::Purpose::query));
  api::PortList all;
  for (const PortSpec& port : sandbox->ports().list()) all.ports.push_back(describe(port));
  return call.answer(200, all);
}

Result<> publish_port(const Call& call) {
  const PortSpec wanted = TRY(parse_port_request(TRY(call.client.read_body())));
  TRY(call.pool.config().ceilings.check_port(wanted));
  const auto session = TRY(call.pool.find(call.id));
  return call.answer(201, describe(TRY(TRY(session->use())->ports().publish(wanted))));
}

Result<> unpublish_port(const Call& call) {
  const auto port = parse_number<std::uint16_t>(call.item);
  if (!port) return fail(ErrorKind::invalid, "'{}' is not a port", call.item);
  const auto session = TRY(call.pool.find(call.id));
  TRY(TRY(session->use())->ports().unpublish(*port));
  return call.answer_empty();
}

// From its answer on, the client's connection is the TCP connection.
Result<> open_tunnel(const Call& call) {
  const std::uint16_t port = TRY(parse_port_query(call.client.query()));
  TRY(call.client.read_body());
  const auto session = TRY(call.pool.find(call.id));
  const auto sandbox = TRY(session->use());
  const auto cut = [&] { sandbox->ports().cut_connections(); };
  const std::stop_callback on_stop(session->stop_token(), cut);
  const std::stop_callback on_expiry(sandbox->expiry(), cut);
  bool has_switched = false;
  const auto carried = sandbox->ports().carry(call.client.socket(), port, "api", [&] {
    has_switched = true;
    return call.client.switch_protocols();
  });
  if (!has_switched) return carried;
  call.client.break_off();
  return {};
}

}  // namespace mayfly::pool
