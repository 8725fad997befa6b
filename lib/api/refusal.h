// How the API answers a request that failed, and how a client reads that.
#pragma once

#include "lib/base/error_kind.h"
#include "lib/base/json.h"
#include "lib/http/server_connection.h"

namespace mayfly::api {

// In place of a tenant's name, for the gateway to read the metrics and the readiness, and nothing else.
inline constexpr const char* metrics_reader = "@metrics";

// Puts the name of the field at fault, if there is one, in front of the message.
Failure lead_with_field(const Error& error);

// "FIELD: reason", as an error of this kind.
Failure refuse(ErrorKind kind, std::string_view field, std::string_view reason);
inline Failure invalid(std::string_view field, std::string_view reason) {
  return refuse(ErrorKind::invalid, field, reason);
}

// blame(), with the field's name in front of the message.
template <typename T>
Result<T> blame_by_name(std::string_view field, Result<T> result) {
  result = blame(field, std::move(result));
  if (!result) return lead_with_field(result.error());
  return result;
}

HttpResponse error_response(const Error& error);
// With further fields in its body.
HttpResponse error_response(const Error& error, Json more);

// The error in a refusal's body, or in a command's outcome, if it has one.
std::optional<Error> error_in(const Json& answer);

}  // namespace mayfly::api
