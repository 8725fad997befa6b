#include "lib/base/result.h"

#include <unistd.h>

#include <cctype>

#include "lib/base/fd.h"
#include "lib/base/text.h"

namespace mayfly {

std::string errno_text(int errnum) {
  const char* description = strerrordesc_np(errnum);
  if (description == nullptr) return fmt::format("error {}", errnum);
  std::string text = description;
  text[0] = static_cast<char>(std::tolower(text[0]));
  return text;
}

Failure make_failure(int errnum, fmt::string_view format, fmt::format_args args) {
  std::string message = fmt::vformat(format, args);
  if (errnum != 0) message += ": " + errno_text(errnum);
  return Failure(Error{.message = std::move(message), .errnum = errnum});
}

Failure with_hint(Failure failure, std::string hint) {
  failure.value().hint = std::move(hint);
  return failure;
}

Failure of_kind(ErrorKind kind, Failure failure) {
  failure.value().kind = kind;
  return failure;
}

Failure with_field(Failure failure, std::string_view field) {
  failure.value().field = field;
  return failure;
}

Failure in_context(std::string_view context, Error error) {
  error.message = fmt::format("{}: {}", context, error.message);
  return Failure(std::move(error));
}

void report(std::string_view program, const Error& error) {
  std::string text = fmt::format("{}: {}\n", program, printable(error.message));
  for (const auto line : split_lines(error.hint)) text += fmt::format("  {}\n", printable(line));
  (void)write_all(STDERR_FILENO, text);
}

}  // namespace mayfly
