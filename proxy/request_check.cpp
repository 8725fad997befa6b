#include "proxy/request_check.h"

#include <algorithm>
#include <array>

#include "lib/base/text.h"
#include "lib/rules/url_rule.h"

namespace mayfly::proxy {
namespace {

constexpr auto npos = std::string_view::npos;

// Web frameworks let these replace the method, the path or the host that the proxy has judged.
constexpr auto overriding_fields = std::to_array<std::string_view>(
    {"x-http-method-override", "x-http-method", "x-method-override", "x-original-method",
     "x-forwarded-method", "x-original-url", "x-original-uri", "x-rewrite-url", "x-forwarded-uri",
     "x-forwarded-prefix", "x-forwarded-host", "x-host"});

bool may_start_with(std::string_view bytes, std::string_view prefix) {
  return bytes.starts_with(prefix.substr(0, bytes.size()));
}

bool is_binary(std::string_view line) {
  return std::ranges::any_of(line, [](unsigned char c) { return c < ' ' && c != '\t' && c != '\r'; });
}

Result<> check_no_override(const HttpHead& head) {
  for (const HttpField& field : head.fields) {
    // CGI and its heirs cannot tell an underscore from a hyphen.
    std::string name = to_lower(field.name);
    std::ranges::replace(name, '_', '-');
    if (std::ranges::count(overriding_fields, name) > 0)
      return deny(fmt::format("its {} field could make it another request", name));
  }
  const std::string_view target = head.target;
  const std::string_view query = target.substr(std::min(target.find('?'), target.size() - 1) + 1);
  for (const auto parameter : split(query, '&')) {
    // PHP reads a dot in a name as an underscore.
    const std::string name =
        to_lower(normal_path("/" + std::string(parameter.substr(0, parameter.find('=')))).value_or(""));
    if (name == "/_method" || name == "/.method")
      return deny("its _method parameter could make it another request");
  }
  return {};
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

std::string_view path_of(const HttpHead& head) {
  std::string_view path = std::string_view(head.target).substr(0, head.target.find('?'));
  const std::size_t separator = path.starts_with('/') ? npos : path.find("://");
  if (separator == npos) return path;
  const std::size_t slash = path.find('/', separator + 3);
  return slash == npos ? "/" : path.substr(slash);
}

Result<std::string> check_request(const HttpHead& head, std::span<const Rule* const> rules,
                                  const Authority& destination, bool over_tls) {
  // After an upgrade the proxy could check nothing more.
  if (!head.values("upgrade").empty())
    return deny("a host with URL rules takes no upgrade, such as a WebSocket");
  TRY(check_no_override(head));
  const auto path = normal_path(path_of(head));
  if (!path) return deny("servers read its path in different ways: " + path.error().message);

  const Request request{over_tls, destination.port, head.method, *path,
                        head.chunked || head.content_length.value_or(0) > 0};
  for (const Rule* rule : rules) {
    if (rule->requests && rule->requests->matches(request)) return rule->text;
  }
  const char* reason = is_fetch_with_body(request) ? "it has a body" : "not an allowed request";
  if (path->size() > max_logged_path) return deny(reason);
  return deny(reason, "--allow-url " + shell_quote(url_rule_for(destination.host, request)));
}

}  // namespace mayfly::proxy
