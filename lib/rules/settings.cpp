#include "lib/rules/settings.h"

#include <algorithm>
#include <set>

#include "lib/base/error_kind.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/rules/url_rule.h"

namespace mayfly::rules {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::string_view default_synthetic_range = "198.18.0.0/15";
constexpr std::size_t max_rules = 4096;
constexpr std::size_t max_ports = 256;
constexpr std::size_t max_secrets = 64;
constexpr std::size_t max_secret_size = 16 * KiB;
constexpr std::size_t max_earlier_values = 16;
constexpr std::size_t max_denial_text = 500;

template <typename T>
Result<T> for_flag(std::string_view flag, std::string_view value, Result<T> result) {
  if (result) return result;
  return in_context(fmt::format("{} '{}'", flag, printable(value.substr(0, 300))), result.error());
}

std::string without_credentials(const std::string& url) {
  const auto at = url.rfind('@');
  return at == npos ? url : "..." + url.substr(at);
}

Result<> check_rule_limits(std::string_view flag, const std::vector<Rule>& rules) {
  if (rules.size() > max_rules) return fail("{}: at most {} rules", flag, max_rules);
  std::set<std::uint16_t> ports;
  for (const Rule& rule : rules) ports.insert(rule.port);
  ports.erase(0);
  if (ports.size() > max_ports) return fail("{}: at most {} different ports", flag, max_ports);
  return {};
}

Result<> add_host_rules(const std::vector<std::string>& values, std::vector<Rule>& rules) {
  for (const auto& value : values) {
    std::ranges::move(TRY(for_flag("--allow-host", value, parse_allow_host(value))),
                      std::back_inserter(rules));
    if (rules.size() > max_rules) break;
  }
  return check_rule_limits("--allow-host", rules);
}

Result<> add_denials(const std::vector<std::string>& values, std::vector<Rule>& denials) {
  for (const auto& value : values) {
    std::ranges::move(TRY(for_flag("--deny-host", value, parse_deny_host(value))),
                      std::back_inserter(denials));
    if (denials.size() > max_rules) return fail("--deny-host: at most {} rules", max_rules);
  }
  return {};
}

Result<> add_url_rules(const std::vector<std::string>& values, std::vector<Rule>& rules) {
  for (const auto& value : values) {
    rules.push_back(TRY(for_flag("--allow-url", without_credentials(value), parse_allow_url(value))));
    if (rules.size() > max_rules) break;
  }
  return check_rule_limits("--allow-url", rules);
}

Result<std::vector<Range>> parse_ranges(std::string_view flag, const std::vector<std::string>& values) {
  if (values.size() > max_rules) return fail("{}: at most {} ranges", flag, max_rules);
  std::vector<Range> ranges;
  ranges.reserve(values.size());
  for (const auto& value : values) ranges.push_back(TRY(for_flag(flag, value, Range::parse(value))));
  return ranges;
}

Result<Range> parse_synthetic_range(std::string_view text) {
  const Range range = TRY(Range::parse(text));
  if (!range.first.is_v4() || range.prefix() < 4 || range.prefix() > 28) {
    return fail("expected an IPv4 range with a prefix from 4 to 28");
  }
  for (const Range& taken : {link_range(), *Range::parse("0.0.0.0/8"), *Range::parse("127.0.0.0/8"),
                             *Range::parse("224.0.0.0/4")}) {
    if (range.overlaps(taken)) return fail("it overlaps {}, which the guest cannot route", taken.text());
  }
  return range;
}

Result<std::string> percent_decode(std::string_view text) {
  std::string decoded;
  for (auto mark = text.find('%'); mark != npos; mark = text.find('%')) {
    const auto byte = from_hex(to_lower(text.substr(mark + 1, 2)));
    if (!byte || byte->size() != 1) return fail("write a % in the user or password as %25");
    decoded.append(text.substr(0, mark)).append(*byte);
    text.remove_prefix(mark + 3);
  }
  return decoded.append(text);
}

Result<UpstreamProxy> parse_proxy_url(std::string_view url) {
  constexpr std::string_view scheme = "http://";
  if (to_lower(url).starts_with(scheme)) url.remove_prefix(scheme.size());
  if (url.find("://") != npos) return fail("expected http://[USER:PASSWORD@]HOST[:PORT]");
  if (url.ends_with('/')) url.remove_suffix(1);
  UpstreamProxy proxy;
  if (const auto at = url.rfind('@'); at != npos) {
    proxy.credentials = TRY(percent_decode(url.substr(0, at)));
    if (url.find(':') > at) proxy.credentials += ':';
    url.remove_prefix(at + 1);
  }
  proxy.server = TRY(Authority::split(url));
  proxy.server.host = TRY(canonical_host(proxy.server.host));
  if (proxy.server.port == 0) proxy.server.port = 80;
  return proxy;
}

bool is_variable_name(std::string_view name) {
  const auto is_word = [](unsigned char c) { return c < 0x80 && (std::isalnum(c) != 0 || c == '_'); };
  return !name.empty() && std::ranges::all_of(name, is_word) && (name[0] < '0' || name[0] > '9');
}

Result<> check_value(std::string_view value) {
  if (value.empty()) return fail("its value is empty");
  if (value.size() > max_secret_size) return fail("its value is over {}", format_size(max_secret_size));
  if (std::ranges::any_of(value, [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7f; })) {
    return with_hint(fail("its value holds a line break or control character, which no HTTP header can"),
                     "remove it, or pass the real value with --secret-plain");
  }
  return {};
}

Result<> check_reachable(const Rule& host, const std::vector<Rule>& rules) {
  const bool allowed = std::ranges::any_of(rules, [&](const Rule& rule) {
    return (rule.includes_hosts_of(host) || host.includes_hosts_of(rule)) &&
           (host.port == 0 || rule.matches_port(host.port));
  });
  if (allowed) return {};
  return with_hint(fail("{} is not an allowed host", host.text),
                   "add --allow-host " + shell_quote(host.text));
}

Result<std::vector<Secret>> parse_secrets(const std::vector<SecretSpec>& specs) {
  if (specs.size() > max_secrets) return fail("--secret: at most {} secrets", max_secrets);
  std::vector<Secret> secrets;
  for (const auto& spec : specs) {
    Secret secret = TRY(parse_secret_scope(spec));
    TRY(for_flag("--secret", spec.name, check_value(spec.value)));
    if (std::ranges::count(specs, spec.name, &SecretSpec::name) > 1) {
      return fail("--secret '{0}': given twice; list its hosts once, as {0}@HOST,HOST", spec.name);
    }
    secret.value = spec.value;
    secrets.push_back(std::move(secret));
  }
  return secrets;
}

Result<std::vector<Rule>> parse_credential_hosts(const std::vector<std::string>& values) {
  if (values.size() > max_rules) return fail("--allow-credentials: at most {} hosts", max_rules);
  std::vector<Rule> hosts;
  hosts.reserve(values.size());
  for (const auto& value : values)
    hosts.push_back(TRY(for_flag("--allow-credentials", value, Rule::parse(value))));
  return hosts;
}

// The text goes into a reply's status line.
Result<std::string> parse_denial_text(const std::string& text) {
  if (text.size() > max_denial_text || std::ranges::any_of(text, [](char c) { return c < ' ' || c > '~'; }))
    return fail("--denial-text: expected one line of ASCII, of at most {} characters", max_denial_text);
  return text;
}

bool is_among(const Authority& destination, const std::vector<Rule>& hosts) {
  return std::ranges::any_of(hosts, [&](const Rule& host) { return host.names(destination); });
}

}  // namespace

bool Secret::applies_to(const Authority& destination) const { return is_among(destination, hosts); }

void Secret::renew(std::string new_value) {
  if (new_value == value) return;
  if (earlier_values.size() == max_earlier_values) earlier_values.erase(earlier_values.begin());
  earlier_values.push_back(std::exchange(value, std::move(new_value)));
}

std::vector<const Secret*> secrets_at(std::span<const Secret> secrets, const Authority& destination) {
  std::vector<const Secret*> found;
  for (const Secret& secret : secrets) {
    if (secret.applies_to(destination) ||
        (destination.port == 80 && secret.applies_to({destination.host, 443})))
      found.push_back(&secret);
  }
  return found;
}

bool Settings::allows_credentials(const Authority& destination) const {
  return is_among(destination, credential_hosts);
}

Result<Secret> parse_secret_scope(const SecretSpec& spec) {
  // The error does not quote a bad name, which may be the secret's value typed in the wrong place.
  if (!is_variable_name(spec.name)) {
    return fail("--secret: expected NAME@HOST, where NAME is the variable that holds the value");
  }
  if (spec.hosts.empty())
    return fail("--secret '{0}': name the host that may see it, as {0}@HOST", spec.name);
  if (spec.hosts.size() > max_ports) return fail("--secret '{}': at most {} hosts", spec.name, max_ports);
  Secret secret{.name = spec.name};
  for (const auto& host : spec.hosts) {
    secret.hosts.push_back(TRY(for_flag("--secret", spec.name + "@" + host, Rule::parse(host))));
  }
  return secret;
}

Result<> check_secrets_reachable(std::span<const SecretSpec> secrets, const std::vector<Rule>& rules) {
  for (const SecretSpec& given : secrets) {
    const Secret secret = TRY(blame("secrets", parse_secret_scope(given)));
    for (const Rule& host : secret.hosts)
      TRY(blame("secrets", for_flag("--secret", secret.name, check_reachable(host, rules))));
  }
  return {};
}

Range link_range() { return {Address::from_v4(Address::parse(gateway_address)->v4() - 1), 96 + link_prefix}; }

bool Settings::ends_tls() const {
  return !secrets.empty() || !denial_text.empty() ||
         std::ranges::any_of(rules, [](const Rule& rule) { return rule.requests.has_value(); });
}

Result<Settings> Settings::parse(const EgressSpec& spec) {
  Settings settings;
  TRY(blame("allow_hosts", add_host_rules(spec.allow_hosts, settings.rules)));
  TRY(blame("allow_urls", add_url_rules(spec.allow_urls, settings.rules)));
  TRY(blame("deny_hosts", add_denials(spec.deny_hosts, settings.denials)));
  settings.private_ranges = TRY(blame("allow_private", parse_ranges("--allow-private", spec.allow_private)));
  if (std::ranges::count(spec.ca_files, "") > 0)
    return with_field(fail(ErrorKind::invalid, "--ca-file '': expected a file's path"), "ca_files");
  if (const auto& url = spec.upstream_proxy; !url.empty()) {
    settings.upstream_proxy = TRY(blame(
        "upstream_proxy", for_flag("--upstream-proxy", without_credentials(url), parse_proxy_url(url))));
  }
  const std::string_view range =
      spec.synthetic_range.empty() ? default_synthetic_range : spec.synthetic_range;
  settings.synthetic_range =
      TRY(blame("synthetic_range", for_flag("--synthetic-range", range, parse_synthetic_range(range))));
  settings.secrets = TRY(blame("secrets", parse_secrets(spec.secrets)));
  settings.credential_hosts = TRY(blame("allow_credentials", parse_credential_hosts(spec.allow_credentials)));
  settings.denial_text = TRY(blame("denial_text", parse_denial_text(spec.denial_text)));
  settings.outer_addresses = TRY(parse_ranges("the outer host's addresses", spec.outer_host.addresses));
  if (!spec.outer_host.loopback.empty())
    settings.outer_loopback = TRY(Range::parse(spec.outer_host.loopback)).first;
  return settings;
}

}  // namespace mayfly::rules
