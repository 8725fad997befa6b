// The kinds of failure that a caller can act on. The pool's API publishes their names as `code`, so a
// name never changes once it is released.
#pragma once

#include <array>
#include <string_view>

#include "lib/base/result.h"

namespace mayfly {

enum class ErrorKind : unsigned char {
  internal,            // Mayfly, the host or the guest failed; the request was not at fault
  invalid,             // the request or the policy is malformed, or names something that cannot be used
  no_such_user,        // the image has no such user or group
  not_found,           // no such route, sandbox, command or file
  method_not_allowed,  // the route takes other methods
  forbidden,           // the caller may not do this at all
  past_ceiling,        // the policy asks for more than the operator allows
  too_large,           // past a stated limit of size
  timed_out,           // the caller was too slow
  conflict,            // the sandbox or command is in a state that does not allow this
  full,                // there is no room for another sandbox now
  unavailable,         // the host is short of something, or the pool is shutting down
  denied,              // the network policy does not allow a lookup or a connection
};

inline constexpr auto error_kind_names = std::to_array<std::string_view>(
    {"internal", "invalid", "no_such_user", "not_found", "method_not_allowed", "forbidden", "past_ceiling",
     "too_large", "timed_out", "conflict", "full", "unavailable", "denied"});
static_assert(error_kind_names.size() == static_cast<std::size_t>(ErrorKind::denied) + 1);

constexpr std::string_view name_of(ErrorKind kind) {
  return error_kind_names[static_cast<std::size_t>(kind)];
}

// A name that this release does not know counts as `internal`.
constexpr ErrorKind error_kind_named(std::string_view name) {
  for (std::size_t index = 0; index < error_kind_names.size(); ++index) {
    if (error_kind_names[index] == name) return static_cast<ErrorKind>(index);
  }
  return ErrorKind::internal;
}

// Whether the host ran out of descriptors, memory or disk. That is never the fault of a request.
inline bool is_shortage(const Error& error) {
  return error.errnum == EMFILE || error.errnum == ENFILE || error.errnum == ENOMEM || error.errnum == ENOSPC;
}

// Whether the disk is full or failing. That is no fault of one file, and may pass.
inline bool is_disk_fault(const Error& error) {
  return is_shortage(error) || error.errnum == EDQUOT || error.errnum == EIO;
}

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
