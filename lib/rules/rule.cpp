#include "lib/rules/rule.h"

#include <idn2.h>

#include <algorithm>

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/rules/presets.h"

namespace mayfly::rules {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::size_t max_name = 253;
constexpr std::size_t max_label = 63;

Result<std::string> to_ascii(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return to_lower(text);
  if (text.find('\0') != npos) return fail("a host name cannot hold control characters");
  char* encoded = nullptr;
  const int status = ::idn2_to_ascii_8z(std::string(text).c_str(), &encoded, IDN2_NONTRANSITIONAL);
  if (status != IDN2_OK) return fail("not an international host name: {}", ::idn2_strerror(status));
  std::string name = encoded;
  ::idn2_free(encoded);
  return name;
}

Result<> check_labels(std::string_view name) {
  if (name.empty()) return fail("the host is missing");
  if (name.size() > max_name) return fail("a host name has at most {} characters", max_name);
  const auto labels = split(name, '.');
  for (const auto label : labels) {
    if (label.empty() || label.size() > max_label) {
      return fail("each part of a host name has 1 to {} characters", max_label);
    }
    if (label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != npos || label[0] == '-') {
      return fail("a host name is made of letters, digits, dots and inner hyphens");
    }
  }
  if (labels.back().find_first_not_of("0123456789") == npos) return fail("not a valid address");
  return {};
}

// A {} takes no escape and no `;`, with which a server could find more segments, or fewer, than we do.
bool segment_matches(std::string_view wanted, std::string_view given) {
  if (wanted != "{}" || given == wanted) return given == wanted;
  return !given.empty() && given != "." && given.find_first_of("%;") == std::string_view::npos;
}

bool path_matches(const RequestPattern& pattern, std::string_view path) {
  if (pattern.is_prefix) return path.starts_with(pattern.path);
  return std::ranges::equal(split(pattern.path, '/'), split(path, '/'), segment_matches);
}

}  // namespace

Result<std::string> canonical_host(std::string_view text) {
  if (text.size() > 4 * max_name) return fail("a host name has at most {} characters", max_name);
  std::string name = TRY(to_ascii(text));
  if (name.ends_with('.')) name.pop_back();
  if (const auto address = Address::parse(name)) return address->text();
  TRY(check_labels(name));
  return name;
}

Result<Authority> Authority::split(std::string_view text) {
  std::string_view host = text;
  std::string_view rest;
  if (text.starts_with('[')) {
    const auto close = text.find(']');
    if (close == npos || text.find(':') > close) return fail("expected an IPv6 address between [ and ]");
    host = text.substr(1, close - 1);
    rest = text.substr(close + 1);
  } else if (std::ranges::count(text, ':') == 1) {
    host = text.substr(0, text.find(':'));
    rest = text.substr(host.size());
  }
  if (rest.empty()) return Authority{std::string(host)};
  const auto port = parse_number<std::uint16_t>(rest.substr(1));
  if (rest[0] != ':' || !port || *port == 0) return fail("the port must be a number from 1 to 65535");
  return Authority{std::string(host), *port};
}

std::string Authority::text() const {
  if (port == 0) return host;
  return host.find(':') == npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

bool RequestPattern::matches(const Request& request) const {
  if (request.over_tls != over_tls || request.port != port || !path_matches(*this, request.path))
    return false;
  return methods.empty() || (std::ranges::count(methods, request.method) > 0 && !is_fetch_with_body(request));
}

bool RequestPattern::covers(const RequestPattern& other) const {
  if (other.over_tls != over_tls || other.port != port) return false;
  if ((other.is_prefix && !is_prefix) || !path_matches(*this, other.path)) return false;
  const auto is_ours = [&](const std::string& method) { return std::ranges::count(methods, method) > 0; };
  return methods.empty() || (!other.methods.empty() && std::ranges::all_of(other.methods, is_ours));
}

Result<Rule> Rule::parse(std::string_view text) {
  if (text.find("://") != npos) return fail("expected HOST[:PORT], not a URL; --allow-url takes those");
  if (text.find(',') != npos) return fail("expected one host; repeat the option for more");
  Authority authority = TRY(Authority::split(text));
  std::string_view host = authority.host;
  Rule rule{.subdomains = host.starts_with("*."), .port = authority.port};
  if (rule.subdomains) host.remove_prefix(2);
  if (host.find('*') != npos) return fail("a wildcard has the form *.example.com");

  if (host.find('/') != npos) {
    rule.range = TRY(Range::parse(host));
  } else if (rule.name = TRY(canonical_host(host)); const auto address = Address::parse(rule.name)) {
    rule.range = Range::only(*address);
    rule.name.clear();
  }
  if (rule.range && rule.subdomains) return fail("an address has no subdomains; write a range as CIDR");
  authority.host = rule.range ? rule.range->text() : (rule.subdomains ? "*." : "") + rule.name;
  rule.text = authority.text();
  return rule;
}

bool Rule::matches_host(std::string_view host) const {
  if (range) {
    const auto address = Address::parse(host);
    return address && range->contains(*address);
  }
  if (!subdomains) return host == name;
  // A name of one label would be looked up in the host's own search domains.
  if (is_for_any_name()) return host.find('.') != npos && !Address::parse(host);
  return host.size() > name.size() + 1 && host.ends_with(name) && host[host.size() - name.size() - 1] == '.';
}

bool Rule::includes_hosts_of(const Rule& other) const {
  if (range || other.range) return range && other.range && range->contains(*other.range);
  if (other.subdomains) return subdomains && (name.empty() || name == other.name || matches_host(other.name));
  return matches_host(other.name);
}

bool Rule::covers(const Rule& other) const {
  const std::uint16_t asked = other.requests ? other.requests->port : other.port;
  if (!includes_hosts_of(other) || !(asked == 0 ? port == 0 : matches_port(asked))) return false;
  if (requests && !(other.requests && requests->covers(*other.requests))) return false;
  if (!range) return true;
  // A rule that lies inside a reserved block allows that block's addresses, while a wider rule does not. So
  // 0.0.0.0/0 does not cover 10.0.0.0/8.
  const auto block = reserved_block(other.range->first);
  return !block || !block->range.contains(*other.range) || block->range.contains(*range);
}

Result<std::vector<Rule>> parse_allow_host(std::string_view text) {
  if (text.starts_with('@')) return expand_preset(text);
  Rule rule = TRY(Rule::parse(text));
  return std::vector<Rule>{std::move(rule)};
}

Result<std::vector<Rule>> parse_deny_host(std::string_view text) {
  if (text != "*") return parse_allow_host(text);
  const Range all_ipv4 = TRY(Range::parse("0.0.0.0/0"));
  return std::vector{Rule{.text = "*", .subdomains = true}, Rule{.text = "*", .range = Range{{}, 0}},
                     Rule{.text = "*", .range = all_ipv4}};
}

}  // namespace mayfly::rules
