#include "cli/remote/client.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/base64.h"
#include "base/error_kind.h"
#include "base/failpoint.h"
#include "base/http_client.h"
#include "base/peer.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "base/unix_socket.h"
#include "cli/log_reader.h"
#include "cli/streams.h"

namespace mayfly::cli {
namespace {

constexpr const char* pool_variable = "MAYFLY_POOL";

Failure refusal_from(int status, std::string_view body) {
  const Json answer = parse_json(body).value_or(Json());
  Error error = error_in(answer).value_or(Error{fmt::format("the pool answered with status {}", status)});
  // The pool puts the field's name in front of its message. Without that, the message is the one that the
  // user would get with no pool. A ceiling has no such counterpart, and needs the name.
  const std::string lead = error.field + ": ";
  if (error.kind != ErrorKind::past_ceiling && error.message.starts_with(lead))
    error.message.erase(0, lead.size());
  return Failure(error);
}

// A tenant's default hosts are for clients that cannot name any. Here no flag must still mean no network.
Result<std::string> policy_for_gateway(std::string_view body) {
  Json policy = TRY(parse_json(body));
  policy.erase("path_marks");
  if (!policy.contains("allow_hosts")) policy["allow_hosts"] = Json::array();
  return dump_json(policy);
}

}  // namespace

Result<> Exchange::send(std::string_view piece) const { return send_http_piece(socket_.get(), piece); }

Result<> Exchange::receive(const Take& take, const WaitLimit& limit) {
  Result<> taken;
  const auto sort = [&](int status, std::string_view bytes) {
    if (status / 100 == 2) return taken = take(bytes);
    refusal_ += bytes;
    return Result<>();
  };
  const auto status = receive_http_response(socket_.get(), sort, limit);
  TRY(taken);
  if (status) return *status / 100 == 2 ? Result<>() : refusal_from(*status, refusal_);
  if (reached_wait_limit(status.error()))
    return Failure(Error{.message = "gave up waiting for the pool", .errnum = status.error().errnum});
  if (status.error().errnum != EPIPE) return fail("the pool's answer is not HTTP");
  return with_hint(fail("the pool hung up before it had answered"),
                   "it may have been killed; its stderr may say more");
}

Result<> Exchange::receive_after_notes(const TakeNote& take_note, const Take& take, const WaitLimit& limit) {
  std::string note;
  bool is_past_notes = false;
  return receive(
      [&](std::string_view bytes) -> Result<> {
        while (!is_past_notes && !bytes.empty()) {
          is_past_notes = note.empty() && !bytes.starts_with('#');
          if (is_past_notes && !bytes.starts_with('\n')) break;
          const std::size_t size = std::min(bytes.find('\n'), bytes.size() - 1) + 1;
          note += bytes.substr(0, size);
          bytes.remove_prefix(size);
          if (note.starts_with("# ") && note.ends_with('\n')) take_note(std::string(trim(note.substr(2))));
          if (note.ends_with('\n')) note.clear();
        }
        return bytes.empty() ? Result<>() : take(bytes);
      },
      limit);
}

Result<Json> Exchange::receive_json(const WaitLimit& limit) {
  std::string body;
  const auto keep = [&](std::string_view bytes) -> Result<> {
    body += bytes;
    return {};
  };
  TRY(receive(keep, limit));
  return parse_json(body.empty() ? "null" : body);
}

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

Result<Line> PoolClient::connect_here(std::string& fields) const {
  const std::string start_one =
      "start one with `mayfly-pool --socket PATH` or `mayfly serve`, and name it with --pool or MAYFLY_POOL";
  if (path_.empty()) return with_hint(fail("this command needs a pool"), start_one);
  auto socket = connect_unix(path_);
  if (!socket) return with_hint(in_context("the pool", socket.error()), start_one);
  // A request may carry secrets, so it must not go to a socket that another user has put there.
  if (!peer_is_same_user(socket->get())) return fail("the pool at {} is another user's", path_);
  fields += "Host: localhost\r\n";
  return Line{std::move(*socket)};
}

Result<Line> PoolClient::connect_to_gateway(std::string& fields) const {
  const auto url = GatewayUrl::parse(path_);
  if (!url) return in_context("the pool's URL", url.error());
  const std::string key(trim(environment_variable("MAYFLY_KEY").value_or("")));
  if (key.empty()) return with_hint(fail("the pool at {} needs a key", path_), "set MAYFLY_KEY");
  if (std::ranges::any_of(key, [](unsigned char byte) { return byte <= ' ' || byte >= 0x7f; }))
    return fail("MAYFLY_KEY holds a space or a control character");
  auto line = dial(*url);
  if (!line) return in_context("cannot connect to " + path_, line.error());
  fields += fmt::format("Host: {}\r\nAuthorization: Bearer {}\r\n", url->server.text(), key);
  return line;
}

Result<Exchange> PoolClient::open(std::string_view method, const std::string& target,
                                  std::optional<std::string_view> body) const {
  (void)failpoint(owner_step);
  std::string policy;
  if (is_remote() && method == "POST" && (target == "/v1/run" || target == "/v1/sandboxes"))
    body = policy = TRY(policy_for_gateway(body.value_or("")));
  std::string fields;
  Line line = TRY(is_remote() ? connect_to_gateway(fields) : connect_here(fields));
  // A failed send is ignored: a pool that hangs up early has sent the reason, which receive() will read.
  (void)send_http_request(line.socket.get(),
                          {.method = method, .target = target, .body = body, .fields = fields});
  return Exchange(std::move(line));
}

Result<Json> PoolClient::call(std::string_view method, const std::string& target, std::string_view body,
                              const WaitLimit& limit) const {
  return TRY(open(method, target, body)).receive_json(limit);
}

Result<Json> PoolClient::upload(const std::string& target,
                                const std::function<Result<>(const Exchange::Take&)>& read) const {
  Exchange exchange = TRY(open("PUT", target, std::nullopt));
  Result<> sent;
  const auto all_read = read([&](std::string_view bytes) { return sent = exchange.send(bytes); });
  // If the pool has stopped reading, its answer says why.
  if (sent) TRY(all_read);
  if (sent) (void)exchange.send("");
  return exchange.receive_json();
}

// The head is read a byte at a time, since all that follows it is the guest's.
Result<Line> PoolClient::tunnel(std::string_view sandbox, std::uint16_t port) const {
  std::string fields = "Connection: upgrade\r\nUpgrade: tcp\r\n";
  Line line = TRY(connect_to_gateway(fields));
  const std::string target = sandbox_target(sandbox, fmt::format("/tunnel?port={}", port));
  TRY(send_http_request(line.socket.get(),
                        {.method = "POST", .target = target, .body = "", .fields = fields}));
  std::string head;
  while (!head.ends_with("\r\n\r\n") && head.size() < 16 * KiB)
    TRY(read_exact(line.socket.get(), {&head.append(" ").back(), 1}));
  if (!head.starts_with("HTTP/1.1 101 ")) return fail("the pool opened no tunnel");
  return line;
}

Result<> copy_log(const PoolClient& pool, std::string_view id, int file) {
  return TRY(pool.open("GET", sandbox_target(id, "/log"))).receive([&](std::string_view lines) {
    return write_all(file, lines);
  });
}

std::string sandbox_target(std::string_view id, std::string_view rest) {
  return fmt::format("/v1/sandboxes/{}{}", percent_encode(id), rest);
}

std::string changes_target(std::string_view id) { return "/v1/changes/" + percent_encode(id); }

std::string file_target(std::string_view id, std::string_view path, std::optional<unsigned> mode) {
  return sandbox_target(
      id, "/files?path=" + percent_encode(path) + (mode ? fmt::format("&mode={:o}", *mode) : ""));
}

std::string output_in(const Json& event) {
  return event.contains("text") ? field_text(event, "text")
                                : from_base64(field_text(event, "base64")).value_or("");
}

Words notes_in(const Json& answer) { return JsonObject(answer).texts("notes"); }

std::optional<Error> error_in(const Json& answer) {
  // Not JsonObject::text(), which refuses NULs: these fields may quote a guest's bytes.
  const auto text = [&](const char* key) {
    const auto found = answer.find(key);
    return found != answer.end() && found->is_string() ? found->get<std::string>() : "";
  };
  if (!answer.contains("error")) return std::nullopt;
  return Error{.message = text("error"),
               .hint = text("hint"),
               .kind = error_kind_named(text("code")),
               .field = text("field")};
}

}  // namespace mayfly::cli
