#include "pool/refusal.h"

#include "base/json.h"

namespace mayfly::pool {

Failure lead_with_field(const Error& error) {
  return error.field.empty() || error.kind == ErrorKind::internal ? Failure(error)
                                                                  : in_context(error.field, error);
}

Failure refuse(ErrorKind kind, std::string_view field, std::string_view reason) {
  return with_field(fail(kind, "{}: {}", field, reason), field);
}

HttpResponse error_response(const Error& error, std::string_view more) {
  const ErrorKind kind = is_shortage(error) ? ErrorKind::unavailable : error.kind;
  HttpResponse response{
      .status = http_status(kind),
      .body = fmt::format(R"({{"error":{},"code":"{}")", quote_json(error.message), name_of(kind))};
  if (response.status < 500 && !error.field.empty())
    response.body += R"(,"field":)" + quote_json(error.field);
  if (!error.hint.empty()) response.body += R"(,"hint":)" + quote_json(error.hint);
  response.body.append(more).append("}\n");
  if (kind == ErrorKind::full || kind == ErrorKind::unavailable) response.more_headers = "Retry-After: 1\r\n";
  return response;
}

}  // namespace mayfly::pool
