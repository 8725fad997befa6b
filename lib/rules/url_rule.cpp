#include "lib/rules/url_rule.h"

#include <algorithm>

#include "lib/base/text.h"
#include "lib/rules/url_path.h"

namespace mayfly::rules {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::size_t max_rule_size = 8192;
constexpr std::string_view method_letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ-";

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

Result<Rule> parse_allow_url(std::string_view text) {
  if (text.size() > max_rule_size) return fail("a rule has at most {} characters", max_rule_size);
  text = trim(text);
  const std::size_t separator = text.find("://");
  const std::size_t start = text.substr(0, separator).find_last_of(" \t") + 1;
  const std::string scheme = to_lower(text.substr(start, separator - start));
  if (separator == npos || (scheme != "http" && scheme != "https"))
    return fail("expected [METHOD,... ]URL, where the URL starts with https:// or http://");
  RequestPattern pattern{.over_tls = scheme == "https",
                         .methods = TRY(parse_methods(trim(text.substr(0, start))))};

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
