#include "cli/remote/client.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/http_message.h"
#include "base/peer.h"
#include "base/process.h"
#include "base/units.h"
#include "base/unix_socket.h"

namespace mayfly::cli {
namespace {

constexpr const char* pool_variable = "MAYFLY_POOL";

std::string percent_encode(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes)
    text += std::isalnum(byte) != 0 ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  return text;
}

Failure refusal_from(int status, std::string_view body) {
  const Json answer = parse_json(body).value_or(Json());
  Error error = error_in(answer).value_or(Error{fmt::format("the pool answered with status {}", status)});
  // Without its field in front, a fault reads as it does with no pool. A ceiling needs the name.
  const std::string lead = JsonObject(answer).text("field").value_or("") + ": ";
  if (status != 403 && error.message.starts_with(lead)) error.message.erase(0, lead.size());
  error.errnum = status;
  return Failure(error);
}

Result<std::size_t> read_patiently(int socket, std::span<char> buffer, const WaitLimit& limit) {
  std::array<pollfd, 2> fds{{{socket, POLLIN}, {limit.cancel_event, POLLIN}}};
  TEMP_FAILURE_RETRY(::poll(fds.data(), fds.size(), poll_timeout(limit.deadline)));
  if (fds[0].revents == 0 || fds[1].revents != 0)
    return Failure(Error{.message = "gave up waiting for the pool", .errnum = ECANCELED});
  if (const std::size_t count = read_some(socket, buffer).value_or(0)) return count;
  return with_hint(fail("the pool hung up before it had answered"),
                   "it may have been killed; its stderr may say more");
}

}  // namespace

Result<> Exchange::send(std::string_view piece) const { return send_all(socket_.get(), http_chunk(piece)); }

Result<> Exchange::receive(const Take& take, const WaitLimit& limit) {
  struct Reply {
    std::string body;
    bool complete = false;
  } reply;
  static constexpr http_parser_settings callbacks{
      .on_body =
          [](http_parser* self, const char* bytes, std::size_t size) {
            static_cast<Reply*>(self->data)->body.append(bytes, size);
            return 0;
          },
      .on_message_complete =
          [](http_parser* self) {
            static_cast<Reply*>(self->data)->complete = true;
            return 0;
          }};
  http_parser parser{};
  http_parser_init(&parser, HTTP_RESPONSE);
  parser.data = &reply;
  for (std::array<char, 64 * KiB> chunk; !reply.complete;) {
    http_parser_execute(&parser, &callbacks, chunk.data(), TRY(read_patiently(socket_.get(), chunk, limit)));
    if (parser.http_errno != HPE_OK) return fail("the pool's answer is not HTTP");
    if (parser.status_code / 100 == 2 && !reply.body.empty()) TRY(take(std::exchange(reply.body, {})));
  }
  if (parser.status_code / 100 == 2) return {};
  refusal_ = std::move(reply.body);
  return refusal_from(parser.status_code, refusal_);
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
  arguments.option("--pool", "SOCKET", path_, "Use this mayfly-pool (default: $MAYFLY_POOL)");
}

Result<bool> PoolClient::is_chosen(bool emulate) const {
  // So that --pool '' still holds if this command starts itself again.
  if (path_.empty()) ::unsetenv(pool_variable);
  if (path_.empty() || !emulate) return !path_.empty();
  return with_hint(fail("--emulate cannot be used with the pool at {}", path_),
                   "pass --pool '', or run the pool and its clients inside `mayfly emulate`");
}

Result<Exchange> PoolClient::open(std::string_view method, const std::string& target,
                                  std::optional<std::string_view> body) const {
  const std::string start_one =
      "start one with `mayfly-pool --socket PATH`, and name it with --pool or MAYFLY_POOL";
  if (path_.empty()) return with_hint(fail("this command needs a pool"), start_one);
  auto socket = connect_unix(path_);
  if (!socket) return with_hint(in_context("the pool", socket.error()), start_one);
  // A request may carry secrets.
  if (!peer_is_same_user(socket->get())) return fail("the pool at {} is another user's", path_);
  const std::string framing =
      body ? fmt::format("Content-Length: {}", body->size()) : "Transfer-Encoding: chunked";
  // A pool that hangs up early has said why.
  (void)send_all(socket->get(), fmt::format("{} {} HTTP/1.1\r\nHost: localhost\r\n{}\r\n\r\n{}", method,
                                            target, framing, body.value_or("")));
  return Exchange(std::move(*socket));
}

Result<Json> PoolClient::call(std::string_view method, const std::string& target, std::string_view body,
                              const WaitLimit& limit) const {
  return TRY(open(method, target, body)).receive_json(limit);
}

std::string sandbox_target(std::string_view id, std::string_view rest) {
  return fmt::format("/v1/sandboxes/{}{}", percent_encode(id), rest);
}

std::string file_target(std::string_view id, std::string_view path, std::optional<unsigned> mode) {
  return sandbox_target(
      id, "/files?path=" + percent_encode(path) + (mode ? fmt::format("&mode={:o}", *mode) : ""));
}

Words notes_in(const Json& answer) { return JsonObject(answer).texts("notes"); }

std::optional<Error> error_in(const Json& answer) {
  // These may quote a guest, and so hold NULs.
  const auto text = [&](const char* key) {
    const auto found = answer.find(key);
    return found != answer.end() && found->is_string() ? found->get<std::string>() : "";
  };
  if (!answer.contains("error")) return std::nullopt;
  return Error{text("error"), text("hint")};
}

}  // namespace mayfly::cli
