#include "lib/api/client.h"

#include <nlohmann/json.hpp>

#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::api {

namespace {

// The gateway takes EPIPE to mean that its own client has left, so this has no errno.
Error pool_is_gone() {
  return {.message = "the pool hung up before it had answered",
          .hint = "it may have been killed; its stderr may say more",
          .kind = ErrorKind::unavailable};
}

Error explain(Error error) {
  if (error.errnum == EPIPE) return pool_is_gone();
  if (!reached_wait_limit(error))
    return {.message = "the pool's answer is not HTTP", .kind = ErrorKind::unavailable};
  error.message = "gave up waiting for the pool";
  return error;
}

}  // namespace

Result<> Request::start(const Target& target, std::optional<std::string_view> body,
                        std::vector<HttpField> fields) {
  if (target.is(open_tunnel)) fields.insert(fields.end(), {{"Connection", "upgrade"}, {"Upgrade", "tcp"}});
  const std::string text = target.text();
  return http_.send_request(
      {.method = target.route->method, .target = text, .body = body, .fields = std::move(fields)});
}

Result<> Request::send(std::string_view chunk) {
  if (TRY(http_.send(chunk))) return {};
  TRY(read_head());
  return Failure(pool_is_gone());
}

Result<std::string_view> Request::next_chunk(const WaitLimit& limit) {
  return http_.read_chunk(limit).map_error(explain);
}

Failure Request::too_large() const {
  return fail(ErrorKind::too_large, "the pool's answer is over {}", format_size(options_.max_size));
}

Result<> Request::read_head(const WaitLimit& limit) {
  TRY(http_.read_head(limit).map_error(explain));
  if (head().status < 300) return {};
  for (std::string_view chunk; !(chunk = TRY(next_chunk(limit))).empty();) {
    if (refusal_.append(chunk).size() > options_.max_size) return too_large();
  }
  Error error = error_in(parse_json(refusal_).value_or(Json()))
                    .value_or(Error{fmt::format("the pool answered with status {}", head().status)});
  // A ceiling has no counterpart without a pool, and needs the field's name.
  const std::string lead = error.field + ": ";
  if (options_.is_for_a_user && error.kind != ErrorKind::past_ceiling && error.message.starts_with(lead))
    error.message.erase(0, lead.size());
  return Failure(error);
}

Result<std::string> Request::read_chunk(const WaitLimit& limit) {
  TRY(read_head(limit));
  return std::string(TRY(next_chunk(limit)));
}

Result<Json> Request::read_line(const WaitLimit& limit) {
  TRY(read_head(limit));
  std::size_t end = lines_.find('\n');
  while (end == std::string::npos) {
    const std::string_view chunk = TRY(next_chunk(limit));
    if (chunk.empty()) return parse_json("null");
    if (lines_.size() > options_.max_size) return too_large();
    lines_ += chunk;
    end = lines_.find('\n', lines_.size() - chunk.size());
  }
  auto line = parse_json(std::string_view(lines_).substr(0, end));
  lines_.erase(0, end + 1);
  if (lines_.empty()) lines_.shrink_to_fit();
  return line;
}

Result<> Request::receive(const TakeBytes& take, const WaitLimit& limit) {
  TRY(read_head(limit));
  for (std::string_view chunk; !(chunk = TRY(next_chunk(limit))).empty();) TRY(take(chunk));
  return {};
}

Result<> Request::receive_after_notes(const TakeNote& take_note, const TakeBytes& take,
                                      const WaitLimit& limit) {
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

Result<std::string> Request::read_rest(const WaitLimit& limit) {
  std::string body;
  const auto keep = [&](std::string_view bytes) {
    return body.append(bytes).size() > options_.max_size ? too_large() : Result<>();
  };
  TRY(receive(keep, limit));
  return body;
}

Result<Json> Request::read_json(const WaitLimit& limit) {
  const std::string body = TRY(read_rest(limit));
  return parse_json(body.empty() ? "null" : body);
}

Result<Json> Client::call(const Target& target, std::string_view body, const WaitLimit& limit) const {
  return ask(target, body, limit);
}

Result<Json> Client::ask(const Target& target, std::string_view body, const WaitLimit& limit) const {
  return TRY(open(target, body)).read_json(limit);
}

Result<Json> Client::upload(const Target& target,
                            const std::function<Result<>(const TakeBytes&)>& read) const {
  Request request = TRY(open(target, std::nullopt));
  Result<> sent;
  const auto all_read = read([&](std::string_view bytes) { return sent = request.send(bytes); });
  // If the pool has stopped reading, its answer says why.
  if (sent) TRY(all_read);
  if (sent) (void)request.send("");
  return request.read_json();
}

Result<Request> Client::tunnel(std::string_view sandbox, std::uint16_t port) const {
  Request request = TRY(open(open_tunnel(sandbox).with("port", port)));
  TRY(request.read_chunk());
  if (request.head().status != 101) return fail("the pool opened no tunnel");
  return request;
}

}  // namespace mayfly::api
