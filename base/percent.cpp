#include "base/percent.h"

#include <fmt/format.h>

#include "base/text.h"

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

}  // namespace mayfly
