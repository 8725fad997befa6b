// The first line each way on the socket between the proxy and its owner. docs/network.md has the format.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/base/result.h"
#include "lib/rules/spec.h"

namespace mayfly::rules {

inline constexpr int protocol_version = 1;
inline constexpr std::size_t max_line = std::size_t{1} << 23;

// A later line from the owner. The proxy answers with a `secret` record for each of its secrets, and then
// with an `exported` that has its CA.
inline constexpr std::string_view export_line = "export";

// The proxy's answer to a spec. The tap comes with it.
struct Ready {
  std::string ca_certificate;
  std::vector<std::string> environment;
  std::vector<std::string> confinement;
};

// Each line ends in a line feed. A failure to start travels as an error and comes back as one.
std::string format_spec(const EgressSpec& spec);
Result<EgressSpec> parse_spec(std::string_view line);
std::string format_ready(const Result<Ready>& ready);
Result<Ready> parse_ready(std::string_view line);

}  // namespace mayfly::rules
