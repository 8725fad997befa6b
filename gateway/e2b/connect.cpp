#include "gateway/e2b/connect.h"

#include <endian.h>

#include <cstring>

#include "lib/base/base64.h"
#include "lib/base/units.h"

namespace mayfly::gateway::e2b {
namespace {

constexpr std::size_t frame_head_size = 5;  // the flags, and the size with its highest byte first
constexpr std::size_t max_message_size = 16 * MiB;
constexpr char ends_stream = 2;
constexpr Duration keepalive_interval = std::chrono::seconds(30);

std::pair<const char*, int> code_and_status(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid: return {"invalid_argument", 400};
    case ErrorKind::no_such_user: return {"unauthenticated", 401};
    case ErrorKind::forbidden:
    case ErrorKind::past_ceiling: return {"permission_denied", 403};
    case ErrorKind::not_found: return {"not_found", 404};
    case ErrorKind::conflict: return {"already_exists", 409};
    case ErrorKind::too_large:
    case ErrorKind::full: return {"resource_exhausted", 429};
    case ErrorKind::method_not_allowed: return {"unimplemented", 501};
    case ErrorKind::unavailable: return {"unavailable", 503};
    case ErrorKind::timed_out: return {"deadline_exceeded", 504};
    default: return {"internal", 500};
  }
}

}  // namespace

Result<Json> read_message(const NextBytes& next, std::string& pending) {
  std::uint32_t size = 0;
  for (;;) {
    if (pending.size() >= frame_head_size) {
      std::memcpy(&size, &pending[1], sizeof size);
      size = be32toh(size);
      if (pending[0] != 0) return fail(ErrorKind::invalid, "compressed messages are not served");
      if (size > max_message_size)
        return fail(ErrorKind::too_large, "a message is over {}", format_size(max_message_size));
      if (pending.size() >= frame_head_size + size) break;
    }
    const std::string chunk = TRY(next());
    if (chunk.empty())
      return pending.empty() ? as_result({}) : fail(ErrorKind::invalid, "a message is cut short");
    pending += chunk;
  }
  auto message = parse_json(std::string_view(pending).substr(frame_head_size, size), max_request_values);
  pending.erase(0, frame_head_size + size);
  if (!message || !message->is_object()) return fail(ErrorKind::invalid, "a message is not a JSON object");
  return message;
}

Rpc::Rpc(Guest& called, Watchers& all_watchers) : guest(called), watchers(all_watchers) {}

Result<> Rpc::read_fields(bool streams) {
  const ServerConnection& client = guest.client;
  const std::string_view type = streams ? "application/connect+json" : "application/json";
  if (client.head().method != "POST" || !client.field("content-type").starts_with(type))
    return fail(ErrorKind::method_not_allowed, "{} is served as a POST of {}", client.path(), type);
  if (const std::string_view text = client.field("connect-timeout-ms"); !text.empty() && text != "0") {
    const auto count = parse_number<std::uint32_t>(text);
    if (!count) return fail(ErrorKind::invalid, "Connect-Timeout-Ms is no number of milliseconds");
    deadline_ = after(timeout.emplace(*count));
  }
  if (const std::string_view login = client.field("authorization"); login.starts_with("Basic ")) {
    const std::string name = from_base64(login.substr(login.find(' '))).value_or("");
    guest.user = name.substr(0, name.find(':'));
    if (guest.user.empty()) return fail(ErrorKind::no_such_user, "Authorization names no user");
  }
  return {};
}

Result<Json> Rpc::next_message() {
  const auto next = [this]() -> Result<std::string> {
    TRY(guest.client.hold_json(pending_.size()));
    return guest.client.read_chunk();
  };
  return read_message(next, pending_);
}

Result<> Rpc::send_frame(char flags, const Json& message) {
  ServerConnection& client = guest.client;
  if (!client.has_answered())
    client.queue_head(200, {{"Content-Type", "application/connect+json"}}, std::nullopt);
  const std::string text = dump_json(message);
  const std::uint32_t size = htobe32(static_cast<std::uint32_t>(text.size()));
  return client.send(flags + std::string(reinterpret_cast<const char*>(&size), sizeof size) + text);
}

Result<> Rpc::send(const Json& message) {
  // The connection can be used again only if the request has been read to its end.
  if (!guest.client.has_answered()) TRY(next_message());
  return send_frame(0, message);
}

Result<Json> Rpc::await_event(api::Request& events, const Json& keepalive) {
  while (Clock::now() < deadline_) {
    auto event = events.read_line({std::min(deadline_, after(keepalive_interval))});
    if (event || event.error().errnum != ETIMEDOUT) return event;
    TRY(send(keepalive));
  }
  return fail(ErrorKind::timed_out, "the call ran out of time");
}

Result<> Rpc::serve(Method method, bool streams) {
  ServerConnection& client = guest.client;
  const auto result = [&]() -> Result<Json> {
    TRY(read_fields(streams));
    const Json request = TRY(streams ? next_message() : read_json(client));
    JsonObject fields(request);
    return method(*this, fields);
  }();
  if (result && !streams) return answer(client, 200, *result);
  Json last = Json::object();
  if (!result) {
    Error error = result.error();
    if (error.errnum == EPIPE || error.errnum == ECANCELED) return Failure(error);
    if (guest.is_gone(error)) {
      if (!client.has_answered()) return guest.answer_gone();
      error = fail(ErrorKind::unavailable, "The sandbox was not found").value();
    }
    const auto [code, status] = code_and_status(error.kind);
    last["error"] = {{"code", code}, {"message", message_of(error)}};
    if (!streams) return answer(client, status, last["error"]);
  }
  TRY(send_frame(ends_stream, last));
  return client.end_stream();
}

}  // namespace mayfly::gateway::e2b
