// Errors that carry the HTTP status to answer with, in place of an errno.
#pragma once

#include <string>

#include "base/error_kind.h"

namespace mayfly::pool {

[[nodiscard]] inline Failure refuse(int status, std::string message, std::string hint = "") {
  return Failure(Error{std::move(message), std::move(hint), status});
}

// Makes a failure the fault of the request, and of this field unless the message names its own.
template <typename T>
Result<T> blame(std::string_view field, Result<T> result) {
  if (result || is_shortage(result.error())) return result;
  const Error error = field.empty() ? result.error() : in_context(field, result.error()).value();
  return refuse(400, error.message, error.hint);
}

inline int status_of(const Error& error) {
  if (is_shortage(error)) return 503;
  return error.errnum >= 400 && error.errnum <= 503 ? error.errnum : 500;
}

}  // namespace mayfly::pool
