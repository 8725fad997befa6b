// Opening and shutting hosts in the rules of a sandbox that is running.
#pragma once

#include "lib/base/result.h"
#include "lib/rules/spec.h"

namespace mayfly::rules {

struct RuleChange {
  bool empty() const { return allow_hosts.empty() && allow_urls.empty() && deny_hosts.empty(); }

  // Of a host that it both allows and denies, the narrower rule wins, and the denial if they are equal. So
  // one change can shut everything and open a few hosts.
  //
  // A denial removes the rules that lie within it, and stays in the spec only if a wider rule would still
  // allow some of it. A new rule lifts the denials that lie within it. One that a wider denial would make
  // useless is refused.
  Result<EgressSpec> applied_to(EgressSpec spec) const;

  std::vector<std::string> allow_hosts;
  std::vector<std::string> allow_urls;
  std::vector<std::string> deny_hosts;
};

}  // namespace mayfly::rules
