// Host names in one spelling, and the rules that match hosts and requests. --allow-host and --secret are
// written in these rules.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/rules/address.h"

namespace mayfly::rules {

// A name in lower case and punycode without its trailing dot, or an address in its usual form.
Result<std::string> canonical_host(std::string_view text);

struct Authority {
  // HOST, HOST:PORT, [IPV6] or [IPV6]:PORT. The host comes back unchecked, without brackets.
  static Result<Authority> split(std::string_view text);
  std::string text() const;

  std::string host;
  std::uint16_t port = 0;  // 0 if none was given
};

// The ports of a rule that names none.
inline bool is_web_port(std::uint16_t port) { return port == 80 || port == 443; }

struct Request {
  bool over_tls = false;
  std::uint16_t port = 0;
  std::string method;
  std::string path;  // from normal_path()
  bool has_body = false;
};

// A GET or a HEAD with a body could send out a whole working set under a rule that is meant for fetching. So
// only a rule that names no method allows one.
inline bool is_fetch_with_body(const Request& request) {
  return request.has_body && (request.method == "GET" || request.method == "HEAD");
}

// The part of a URL rule that says which requests it allows at its host.
struct RequestPattern {
  bool matches(const Request& request) const;

  // Whether this matches every request that `other` does.
  bool covers(const RequestPattern& other) const;

  bool over_tls = false;
  std::uint16_t port = 0;
  std::vector<std::string> methods;  // empty for any
  // From normal_path(). In a preset's, a segment may be {}, which stands for one plain name.
  std::string path;
  bool is_prefix = false;
};

struct Rule {
  // NAME, *.NAME, ADDRESS or CIDR, each with an optional :PORT.
  static Result<Rule> parse(std::string_view text);

  // `host` is canonical. A name matches only name rules, and an address only address rules.
  bool matches_host(std::string_view host) const;
  bool matches_port(std::uint16_t asked) const { return port == 0 ? is_web_port(asked) : port == asked; }

  // @internet's rule: the subdomains of the root.
  bool is_for_any_name() const { return subdomains && name.empty(); }

  // Whether every host of `other` is one of ours, whatever the ports.
  bool includes_hosts_of(const Rule& other) const;

  // Whether this allows everything that `other` does.
  bool covers(const Rule& other) const;

  // For a denial or a secret's host, which takes in every port unless it has one.
  bool names(const Authority& destination) const {
    return matches_host(destination.host) && (port == 0 || port == destination.port);
  }

  std::string text;  // as the log names it
  std::string name;
  bool subdomains = false;
  std::optional<Range> range;  // instead of a name
  std::uint16_t port = 0;
  std::optional<RequestPattern> requests;  // of a URL rule, which allows nothing else
};

// One rule, or those of a preset.
Result<std::vector<Rule>> parse_allow_host(std::string_view text);

// The same for --deny-host, which also takes * for every name and address.
Result<std::vector<Rule>> parse_deny_host(std::string_view text);

}  // namespace mayfly::rules
