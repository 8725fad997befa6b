#include "lib/http/url.h"

#include <fmt/format.h>

#include <algorithm>

#include "lib/base/error_kind.h"
#include "lib/base/text.h"

namespace mayfly {

std::string percent_encode(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes)
    text += std::isalnum(byte) != 0 ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  return text;
}

std::optional<std::string> decode_component(std::string_view text) {
  std::string bytes;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\0') return std::nullopt;
    if (text[at] != '%') {
      bytes += text[at] == '+' ? ' ' : text[at];
      continue;
    }
    const auto byte = from_hex(to_lower(text.substr(at + 1, 2)));
    if (!byte || byte->size() != 1 || (*byte)[0] == '\0') return std::nullopt;
    bytes += *byte;
    at += 2;
  }
  return bytes;
}

std::optional<PathValues> match_path(std::string_view pattern, std::string_view path) {
  const auto wanted = split(pattern, '/');
  const auto given = split(path, '/');
  const auto fits = [](std::string_view want, std::string_view part) {
    return want == part || want.starts_with('{');
  };
  if (!std::ranges::equal(wanted, given, fits)) return std::nullopt;
  PathValues values;
  for (std::size_t at = 0; at < wanted.size(); ++at) {
    if (wanted[at].starts_with('{'))
      (wanted[at] == "{id}" ? values.id : values.item) = decode_component(given[at]).value_or("");
  }
  return values;
}

Result<std::vector<QueryParameter>> split_query(std::string_view query) {
  std::vector<QueryParameter> parameters;
  for (const auto pair : split(query, '&')) {
    if (pair.empty()) continue;
    const std::string_view given = pair.substr(0, pair.find('='));
    auto name = decode_component(given);
    auto value = decode_component(pair.substr(std::min(given.size() + 1, pair.size())));
    if (!name || !value)
      return with_field(
          fail(ErrorKind::invalid, "{}: a percent sign must start two hex digits, other than 00", given),
          given);
    parameters.push_back({std::move(*name), std::move(*value)});
  }
  return parameters;
}

}  // namespace mayfly
