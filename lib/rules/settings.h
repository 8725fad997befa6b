// An EgressSpec, checked and parsed.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/rules/rule.h"
#include "lib/rules/spec.h"

namespace mayfly::rules {

struct Secret {
  // A host without a port stands for every port that is allowed on it.
  bool applies_to(const Authority& destination) const;

  void renew(std::string new_value);

  std::string name;
  std::vector<Rule> hosts;
  std::string value;
  std::string placeholder;                  // what the guest gets instead; the proxy picks it at random
  std::vector<std::string> earlier_values;  // the last few, which a server may still honour and send back
};

// The secrets that a server may have learnt. A site serves the same accounts on both of the web's ports.
std::vector<const Secret*> secrets_at(std::span<const Secret> secrets, const Authority& destination);

struct UpstreamProxy {
  Authority server;
  std::string credentials;  // USER:PASSWORD, or empty
};

struct Settings {
  // Errors name the flag and its value, but never a password or a secret's value.
  static Result<Settings> parse(const EgressSpec& spec);

  // Whether the proxy may have to read inside TLS, and so needs a CA.
  bool ends_tls() const;

  // Whether --allow-credentials names it.
  bool allows_credentials(const Authority& destination) const;

  std::vector<Rule> rules;
  std::vector<Rule> denials;
  std::vector<Range> private_ranges;
  std::optional<UpstreamProxy> upstream_proxy;
  Range synthetic_range;
  std::vector<Secret> secrets;
  std::vector<Rule> credential_hosts;
  std::string denial_text;
  std::vector<Range> outer_addresses;
  std::optional<Address> outer_loopback;
};

// Checks the name and the hosts alone.
Result<Secret> parse_secret_scope(const SecretSpec& spec);

// A new secret for a host that no rule allows can only be a mistake. Its host may be denied later.
Result<> check_secrets_reachable(std::span<const SecretSpec> secrets, const std::vector<Rule>& rules);

// The tap's subnet.
Range link_range();

}  // namespace mayfly::rules
