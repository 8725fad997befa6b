// Opening and shutting hosts, and renewing secrets, in the rules of a sandbox that is running.
#pragma once

#include "lib/base/result.h"
#include "lib/rules/spec.h"

namespace mayfly::rules {

struct RuleChange {
  bool empty() const {
    return allow_hosts.empty() && allow_urls.empty() && deny_hosts.empty() && secret_values.empty();
  }

  // Of a host that it both allows and denies, the narrower rule wins, and the denial if they are equal. So
  // one change can deny `*` and open a few hosts, which replaces all earlier rules and denials.
  //
  // A denial removes the rules that lie within it, and stays until it is lifted. A new rule lifts the denials
  // that lie within it. It also lifts one that it lies within, unless other rules would then allow more than
  // they do now: in that case it is refused.
  Result<EgressSpec> applied_to(EgressSpec spec) const;

  std::vector<std::string> allow_hosts;
  std::vector<std::string> allow_urls;
  std::vector<std::string> deny_hosts;
  std::map<std::string, std::string> secret_values;  // by name, for secrets that the sandbox has
};

// Takes out each denial that one of the new rules lies within, and the rules that it was overriding. Fails as
// `conflict` if a wider rule would then allow more.
Result<> lift_denials_around(EgressSpec& spec, const std::vector<std::string>& new_rules);

// The denials of `before` that no longer hold, of which the caller must be told.
std::vector<std::string> lifted_denials(const EgressSpec& before, const EgressSpec& after);

}  // namespace mayfly::rules
