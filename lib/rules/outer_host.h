// How a host that is itself a virtual machine learns of the machine around it: from a file, which
// `run --emulate` puts there.
#pragma once

#include "lib/base/result.h"
#include "lib/rules/spec.h"

namespace mayfly {

inline constexpr const char* outer_host_file = "/run/mayfly-outer-host";

// `mayfly serve` sets it to the gateway's port, which every proxy then closes at this machine's addresses,
// and at those of the machine around it, whatever its rules allow.
inline constexpr const char* closed_port_variable = "MAYFLY_CLOSED_PORT";

// It sets this to a cluster's ranges, with commas between them. Every proxy closes those on all ports.
inline constexpr const char* closed_ranges_variable = "MAYFLY_CLOSED_RANGES";

// That file's content for this machine, whose loopback the inner host reaches at `loopback_alias`.
Result<std::string> describe_as_outer_host(const std::string& loopback_alias);

// Empty if there is no such file.
Result<OuterHost> read_outer_host();

}  // namespace mayfly
