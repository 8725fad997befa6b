// How the pool answers a request that failed.
#pragma once

#include "base/blame.h"
#include "base/http_connection.h"

namespace mayfly::pool {

// In place of a tenant's name, for the gateway to read the metrics and nothing else.
inline constexpr const char* metrics_reader = "@metrics";

// Puts the name of the field at fault, if there is one, in front of the message.
Failure lead_with_field(const Error& error);

// "FIELD: reason", as an error of this kind.
Failure refuse(ErrorKind kind, std::string_view field, std::string_view reason);

// blame(), with the field's name in front of the message.
template <typename T>
Result<T> blame_by_name(std::string_view field, Result<T> result) {
  result = blame(field, std::move(result));
  if (!result) return lead_with_field(result.error());
  return result;
}

// `more` is further JSON fields, each behind a comma.
HttpResponse error_response(const Error& error, std::string_view more = "");

}  // namespace mayfly::pool
