#include "lib/api/refusal.h"

#include <nlohmann/json.hpp>

#include "lib/base/json.h"

namespace mayfly::api {

Failure lead_with_field(const Error& error) {
  return error.field.empty() || error.kind == ErrorKind::internal ? Failure(error)
                                                                  : in_context(error.field, error);
}

Failure refuse(ErrorKind kind, std::string_view field, std::string_view reason) {
  return with_field(fail(kind, "{}: {}", field, reason), field);
}

HttpResponse error_response(const Error& error) { return error_response(error, Json::object()); }

HttpResponse error_response(const Error& error, Json more) {
  const ErrorKind kind = is_shortage(error) ? ErrorKind::unavailable : error.kind;
  HttpResponse response{.status = http_status(kind)};
  more.update({{"error", error.message}, {"code", name_of(kind)}});
  if (response.status < 500 && !error.field.empty()) more["field"] = error.field;
  if (!error.hint.empty()) more["hint"] = error.hint;
  response.body = dump_json(more) + "\n";
  if (kind == ErrorKind::full || kind == ErrorKind::unavailable) response.fields = {{"Retry-After", "1"}};
  return response;
}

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

}  // namespace mayfly::api
