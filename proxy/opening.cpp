#include "proxy/opening.h"

#include <algorithm>

#include "lib/base/text.h"
#include "lib/http/reader.h"
#include "proxy/rules.h"

namespace mayfly::proxy {
namespace {

constexpr auto npos = std::string_view::npos;

bool may_start_with(std::string_view bytes, std::string_view prefix) {
  return bytes.starts_with(prefix.substr(0, bytes.size()));
}

bool is_binary(std::string_view line) {
  return std::ranges::any_of(line, [](unsigned char c) { return c < ' ' && c != '\t' && c != '\r'; });
}

}  // namespace

Protocol recognise(std::string_view first_bytes, std::uint16_t port) {
  // RFC 8446, section 5.1: a handshake record, whose first message is a ClientHello.
  if (may_start_with(first_bytes, "\x16\x03")) {
    if (first_bytes.size() < 6) return Protocol::undecided;
    if (first_bytes[5] == 1) return Protocol::tls;
  }
  const bool web = is_web_port(port);
  // RFC 4253, section 4.2. Forges offer SSH on port 443.
  if (web && !may_start_with(first_bytes, "SSH-2.0-")) return Protocol::http;

  const auto text = first_bytes.substr(std::min(first_bytes.find_first_not_of("\r\n"), first_bytes.size()));
  const auto line = text.substr(0, text.find('\n'));
  if (is_binary(line)) return web ? Protocol::http : Protocol::other;
  if (line.size() < text.size()) {
    return to_lower(line).find("http/1.") != npos ? Protocol::http : Protocol::other;
  }
  if (first_bytes.size() <= HttpReader::default_max_head)
    return web ? Protocol::undecided : Protocol::part_line;
  return web || line.substr(0, 32).find(" /") != npos ? Protocol::http : Protocol::other;
}

}  // namespace mayfly::proxy
