// What `mayfly serve` needs to be one replica of several.
#pragma once

#include "lib/base/deadline.h"
#include "lib/base/json.h"
#include "lib/program/arguments.h"

namespace mayfly::serve {

// The `cluster` section of the configuration.
struct ClusterConfig {
  static Result<ClusterConfig> parse(const Json& section);

  // Closes these too. One that is public, and in no closed range, shows that the ranges are incomplete.
  Result<> close_addresses(const Words& addresses);

  std::string listen;
  Words peers;  // the arguments of mayfly-peers
  std::string secret_file;
  Words closed_ranges;

  // How long the other replicas, and whatever sends clients here, may take to learn of a change.
  Duration join_delay{};
  Duration leave_delay{};
};

// A number, or a name that ends in a hyphen and one, as a StatefulSet's pods have.
Result<unsigned> parse_replica(const std::string& text);

}  // namespace mayfly::serve
