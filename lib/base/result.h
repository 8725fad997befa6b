// Errors as values.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <tl/expected.hpp>
#include <utility>

namespace mayfly {

enum class ErrorKind : unsigned char;  // lib/base/error_kind.h lists them

// The message and the hint are for people. Code decides by the other members alone.
struct Error {
  std::string message;  // what failed, and on what
  std::string hint;     // what to do about it; may be empty
  int errnum = 0;       // errno, where a system call failed
  ErrorKind kind{};     // ErrorKind::internal, unless the failure is known to be of another kind
  std::string field;    // the key of a request or a policy that is at fault, if one is
};

template <typename T = void>
using Result = tl::expected<T, Error>;
using Failure = tl::unexpected<Error>;

// "No such file or directory" as it reads inside a sentence.
std::string errno_text(int errnum);

Failure make_failure(int errnum, fmt::string_view format, fmt::format_args args);

template <typename... Args>
[[nodiscard]] Failure fail(fmt::format_string<Args...> format, Args&&... args) {
  return make_failure(0, format, fmt::make_format_args(args...));
}

[[nodiscard]] Failure of_kind(ErrorKind kind, Failure failure);

template <typename... Args>
[[nodiscard]] Failure fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  return of_kind(kind, make_failure(0, format, fmt::make_format_args(args...)));
}

// Appends the text of errno to the message.
template <typename... Args>
[[nodiscard]] Failure fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  return make_failure(errno, format, fmt::make_format_args(args...));
}

// Passes on a system call's result, or fails with the message and errno if it is negative.
template <typename T, typename... Args>
[[nodiscard]] Result<T> check(T result, fmt::format_string<Args...> format, Args&&... args) {
  if (result < 0) return make_failure(errno, format, fmt::make_format_args(args...));
  return result;
}

[[nodiscard]] Failure with_hint(Failure failure, std::string hint);

// Names the field at fault. The message stays as it is.
[[nodiscard]] Failure with_field(Failure failure, std::string_view field);

// The same error with "CONTEXT: " in front.
[[nodiscard]] Failure in_context(std::string_view context, Error error);

// Prints "PROGRAM: message", and the hint on an indented line, with control characters escaped.
void report(std::string_view program, const Error& error);

template <typename T>
T take_value(Result<T>&& result) {
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

}  // namespace mayfly

// The value of a Result; or returns its error from the calling function.
#define TRY(...) MAYFLY_TRY(MAYFLY_JOIN(tried_, __COUNTER__), __VA_ARGS__)
#define MAYFLY_JOIN(a, b) MAYFLY_PASTE(a, b)
#define MAYFLY_PASTE(a, b) a##b
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared here
#define MAYFLY_TRY(name, ...)                                     \
  ({                                                              \
    auto name = (__VA_ARGS__);                                    \
    if (!name) return ::mayfly::Failure(std::move(name.error())); \
    ::mayfly::take_value(std::move(name));                        \
  })
// NOLINTEND(bugprone-macro-parentheses)
