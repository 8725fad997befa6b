#include "gateway/serve/cluster.h"

#include <algorithm>

#include "lib/base/units.h"
#include "lib/program/config_update.h"
#include "lib/rules/endpoint.h"

namespace mayfly::serve {

Result<ClusterConfig> ClusterConfig::parse(const Json& section) {
  JsonObject fields(section, "cluster");
  fields.require({"listen", "secret_file"});
  const auto read_delay = [&](const char* key) {
    const auto delay = parse_duration(fields.text(key).value_or("0s"));
    if (!delay) fields.refuse(key, delay.error().message);
    return delay.value_or(Duration());
  };
  ClusterConfig config{
      fields.text("listen").value_or(""), fields.texts("peers"),    fields.text("secret_file").value_or(""),
      fields.texts("closed_ranges"),      read_delay("join_delay"), read_delay("leave_delay")};
  const auto service = fields.text("service");
  if (service.has_value() == !config.peers.empty()) fields.refuse("service", "give either this or peers");
  if (config.peers.size() > max_replicas)
    fields.refuse("peers", fmt::format("there are more than {}", max_replicas));
  for (const auto& peer : config.peers) {
    if (const auto parsed = rules::Endpoint::parse(peer); !parsed)
      fields.refuse("peers", parsed.error().message);
  }
  if (service) config.peers = {*service};
  for (const auto& text : config.closed_ranges) {
    if (const auto range = rules::Range::parse(text); !range)
      fields.refuse("closed_ranges", range.error().message);
  }
  TRY(fields.finish());
  return config;
}

Result<> ClusterConfig::close_addresses(const Words& addresses) {
  for (const auto& text : addresses) {
    const auto address = rules::Address::parse(text);
    if (!address) return fail("--cluster-address: '{}' is not an IP address", text);
    const auto holds_it = [&](const std::string& range) {
      return rules::Range::parse(range)->contains(*address);
    };
    if (!rules::reserved_block(*address) && std::ranges::none_of(closed_ranges, holds_it)) {
      return with_hint(fail("the cluster's address {} is a public one, so @internet would let sandboxes "
                            "reach its neighbours",
                            text),
                       "list the ranges of the pods, the Services and the nodes in cluster.closed_ranges, "
                       "which is the chart's clusterRanges");
    }
  }
  closed_ranges.insert(closed_ranges.end(), addresses.begin(), addresses.end());
  return {};
}

Result<unsigned> parse_replica(const std::string& text) {
  const auto number = parse_number<unsigned>(text.substr(text.rfind('-') + 1));
  if (number && *number < max_replicas) return *number;
  return fail("a replica of a cluster needs --replica, with its number from 0 to {}", max_replicas - 1);
}

}  // namespace mayfly::serve
