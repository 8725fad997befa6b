// Marking a failure as the caller's, at the one place that knows which setting led to it.
#pragma once

#include "base/error_kind.h"

namespace mayfly {

// A failure becomes ErrorKind::invalid and names this field, unless it is that the host ran short of
// something. With an empty `field`, it keeps the one that it has.
template <typename T>
Result<T> blame(std::string_view field, Result<T> result) {
  if (result || is_shortage(result.error())) return result;
  result.error().kind = ErrorKind::invalid;
  if (!field.empty()) result.error().field = field;
  return result;
}

}  // namespace mayfly
