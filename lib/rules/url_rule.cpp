#include "lib/rules/url_rule.h"

#include <uninorm.h>

#include <algorithm>
#include <optional>

#include "lib/base/owned.h"
#include "lib/base/text.h"

namespace mayfly::rules {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::size_t max_rule_size = 8192;
constexpr std::string_view method_letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ-";

// A chain of proxies may decode a path once at each step.
constexpr int max_decodings = 3;

// The byte that an escape at the start of the text stands for.
std::optional<char> escaped_byte(std::string_view text) {
  if (!text.starts_with('%')) return std::nullopt;
  const auto byte = from_hex(to_lower(text.substr(1, 2)));
  return byte && byte->size() == 1 ? std::optional(byte->front()) : std::nullopt;
}

std::string decode_once(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = escaped_byte(text.substr(at));
    decoded += byte.value_or(text[at]);
    if (byte) at += 2;
  }
  return decoded;
}

// Some servers take the full-width forms of dots and slashes for the plain ones.
std::string fold_compatible(const std::string& text) {
  std::size_t size = 0;
  const Owned<std::uint8_t, std::free> folded(::u8_normalize(
      UNINORM_NFKC, reinterpret_cast<const std::uint8_t*>(text.data()), text.size(), nullptr, &size));
  if (!folded) throw std::bad_alloc();
  return {reinterpret_cast<const char*>(folded.get()), size};
}

// What the most eager server would make of the path.
Result<std::string> decode_fully(std::string_view path) {
  std::string text(path);
  for (int round = 0; round <= max_decodings; ++round) {
    const std::string decoded = decode_once(text);
    // An overlong form, such as %C0%AE, is a dot to a lax decoder.
    if (!is_utf8(decoded)) return fail("it is not UTF-8");
    std::string folded = fold_compatible(decoded);
    if (folded == text) return text;
    text = std::move(folded);
  }
  return fail("it is escaped more than {} times over", max_decodings);
}

// Servers in Java drop what follows a `;`, those that decode early see a query or a fragment start, and
// Windows drops spaces and further dots.
bool may_climb(std::string_view segment) {
  const std::string_view name = segment.substr(0, segment.find_first_of(";?#"));
  return name.find_first_not_of(". ") == npos && std::ranges::count(name, '.') > 1;
}

Result<> check_stays_put(std::string_view path) {
  const std::string text = TRY(decode_fully(path));
  if (std::ranges::any_of(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }))
    return fail("it holds a control character");
  if (text.find('\\') != npos) return fail("it holds a backslash");
  if (std::ranges::any_of(split(text, '/'), may_climb)) return fail("it holds a '..' segment");
  return {};
}

bool is_unreserved(char c) {
  return (c > 0 && std::isalnum(c) != 0) || std::string_view("-._~").find(c) != npos;
}

bool is_method(std::string_view word) {
  return !word.empty() && word[0] != '-' && word.find_first_not_of(method_letters) == npos;
}

Result<std::vector<std::string>> parse_methods(std::string_view list) {
  std::vector<std::string> methods;
  if (list.empty()) return methods;
  for (const auto word : split(list, ',')) {
    std::string& method = methods.emplace_back(trim(word));
    for (char& c : method) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
    if (!is_method(method)) return fail("expected methods such as GET,HEAD, then a space, then one URL");
  }
  return methods;
}

std::string format_rule(const std::string& host, const RequestPattern& pattern) {
  std::string place = Authority{host, pattern.port}.text();
  if (pattern.port == (pattern.over_tls ? 443 : 80)) place.erase(place.rfind(':'));
  return fmt::format("{}{}{}://{}{}{}", join(pattern.methods, ","), pattern.methods.empty() ? "" : " ",
                     pattern.over_tls ? "https" : "http", place, pattern.path, pattern.is_prefix ? "*" : "");
}

}  // namespace

Result<std::string> normal_path(std::string_view path) {
  if (!path.starts_with('/')) return fail("it does not start with a slash");
  if (path.find_first_of("?#") != npos) return fail("it holds a ? or a #");
  TRY(check_stays_put(path));
  std::string normal;
  for (std::size_t at = 0; at < path.size(); ++at) {
    const auto escaped = escaped_byte(path.substr(at));
    if (path[at] == '%' && !escaped) return fail("a % does not start two hex digits");
    const char c = escaped.value_or(path[at]);
    if (escaped) at += 2;
    if (is_unreserved(c) || (!escaped && std::string_view("/:@!$&()+,;=").find(c) != npos)) {
      normal += c;
    } else {
      normal += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return normal;
}

Result<Rule> parse_allow_url(std::string_view text) {
  if (text.size() > max_rule_size) return fail("a rule has at most {} characters", max_rule_size);
  text = trim(text);
  const std::size_t separator = text.find("://");
  const std::size_t start = text.substr(0, separator).find_last_of(" \t") + 1;
  const std::string scheme = to_lower(text.substr(start, separator - start));
  if (separator == npos || (scheme != "http" && scheme != "https"))
    return fail("expected [METHOD,... ]URL, where the URL starts with https:// or http://");
  auto methods = TRY(parse_methods(trim(text.substr(0, start))));
  RequestPattern pattern{.over_tls = scheme == "https", .methods = std::move(methods)};

  std::string_view url = text.substr(separator + 3);
  const std::size_t slash = std::min(url.find('/'), url.size());
  pattern.is_prefix = slash < url.size() && url.ends_with('*');
  if (pattern.is_prefix) url.remove_suffix(1);
  if (url.find('*') != npos)
    return fail("a * stands only at the end of the path, as in https://example.com/*");
  if (url.find_first_of("?#") != npos) return fail("a rule has no query or fragment; it allows any query");
  if (url.find_first_of(" \t") != npos) return fail("expected one URL; write a space in it as %20");
  if (url.find('@') < slash) return fail("a rule has no user or password; pass those with --secret");
  const auto path = normal_path(slash < url.size() ? url.substr(slash) : "/");
  if (!path) return in_context("servers read this path in different ways", path.error());
  pattern.path = *path;

  Rule rule = TRY(Rule::parse(url.substr(0, slash)));
  pattern.port = rule.port != 0 ? rule.port : pattern.over_tls ? 443 : 80;
  // A rule for one of the web's ports holds on both, or plain HTTP would be a way round it.
  rule.port = is_web_port(pattern.port) ? 0 : pattern.port;
  rule.text = format_rule(rule.range ? rule.range->first.text() : rule.name, pattern);
  rule.requests = std::move(pattern);
  return rule;
}

std::string url_rule_for(const std::string& host, const Request& request) {
  RequestPattern pattern{.over_tls = request.over_tls, .port = request.port, .path = request.path};
  if (is_method(request.method) && !is_fetch_with_body(request)) pattern.methods = {request.method};
  return format_rule(host, pattern);
}

std::vector<const Rule*> url_rules_at(std::span<const Rule> rules, const Authority& destination) {
  std::vector<const Rule*> plain;
  std::vector<const Rule*> with_urls;
  for (const Rule& rule : rules) {
    if (rule.matches_host(destination.host) && rule.matches_port(destination.port))
      (rule.requests ? with_urls : plain).push_back(&rule);
  }
  const auto is_narrower = [&](const Rule* rule) {
    return std::ranges::none_of(with_urls,
                                [&](const Rule* other) { return rule->includes_hosts_of(*other); });
  };
  if (std::ranges::any_of(plain, is_narrower)) return {};
  return with_urls;
}

}  // namespace mayfly::rules
