#include "gateway/e2b/answers.h"

#include <ctime>

#include "lib/api/refusal.h"
#include "lib/base/units.h"
#include "lib/http/url.h"

namespace mayfly::gateway::e2b {

using namespace std::chrono;

Result<Query> parse_query(std::string_view text, std::initializer_list<std::string_view> known) {
  Query query;
  const auto parameters = TRY(split_query(text));
  for (const auto& [name, value] : parameters) {
    if (known.size() > 0 && std::ranges::count(known, name) == 0)
      return fail(ErrorKind::invalid, "the parameter '{}' is not served", name);
    // A list may come as one value with commas, or as many values.
    std::string& joined = query[name];
    joined += (joined.empty() ? "" : ",") + value;
  }
  return query;
}

Result<Json> read_json(ServerConnection& client) {
  const std::string body = TRY(client.read_body(16 * MiB));
  auto value = parse_json(body.empty() ? "{}" : body, max_request_values);
  if (!value) value.error().kind = ErrorKind::invalid;
  return value;
}

Result<> finish(const JsonObject& object) {
  auto read = object.finish();
  if (!read) read.error().kind = ErrorKind::invalid;
  return read;
}

std::map<std::string, std::string> read_strings(JsonObject& object, const std::string& key) {
  std::map<std::string, std::string> strings;
  const Json& value = part_of(object, key);
  if (!value.is_object()) object.refuse(key, "expected an object");
  for (auto entry = value.begin(); value.is_object() && entry != value.end(); ++entry) {
    if (!entry->is_string() || entry.key().empty() || entry.key().find('=') != std::string::npos) {
      object.refuse(key, "expected strings, under keys with no =");
      break;
    }
    strings[entry.key()] = *entry;
  }
  return strings;
}

const Json& part_of(JsonObject& object, std::string_view key) {
  static const Json nothing = Json::object();
  const Json* part = object.find(std::string(key));
  return part != nullptr ? *part : nothing;
}

Result<> answer(ServerConnection& client, int status, const Json& body, std::vector<HttpField> fields) {
  return client.answer(
      {.status = status, .body = status == 204 ? "" : dump_json(body), .fields = std::move(fields)});
}

std::string message_of(const Error& error) {
  return error.hint.empty() ? error.message : error.message + "; " + error.hint;
}

Result<> answer_error(ServerConnection& client, const Error& error, int status) {
  if (client.has_answered() || error.errnum == EPIPE || error.errnum == ECANCELED) return Failure(error);
  if (status == 0) status = api::error_response(error).status;
  return answer(client, status, {{"code", status}, {"message", message_of(error)}});
}

std::optional<std::int64_t> parse_time(const std::string& text) {
  tm parts{};
  char* rest = ::strptime(text.c_str(), "%FT%T", &parts);
  if (rest == nullptr) return std::nullopt;
  const double fraction = *rest == '.' ? std::min(std::strtod(rest, &rest), 1.0) : 0;
  if (*rest != '\0') rest = ::strptime(rest, "%z", &parts);
  if (rest == nullptr || *rest != '\0') return std::nullopt;
  const sys_days date = year(parts.tm_year + 1900) / (parts.tm_mon + 1) / parts.tm_mday;
  const auto time =
      date + hours(parts.tm_hour) + minutes(parts.tm_min) + seconds(parts.tm_sec - parts.tm_gmtoff);
  return milliseconds(time.time_since_epoch()).count() + std::lround(fraction * 1000);
}

}  // namespace mayfly::gateway::e2b
