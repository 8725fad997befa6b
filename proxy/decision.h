// Denials, and the record of what was decided.
#pragma once

#include <cstdint>
#include <string>

#include "base/result.h"
#include "rules/rule.h"

namespace mayfly::proxy {

// An Error with this code is policy at work, not a fault. Its hint is the flag that would allow it.
inline constexpr int denied_code = -1;

inline Failure deny(std::string reason, std::string flag = "") {
  return Failure(Error{.message = std::move(reason), .hint = std::move(flag), .errnum = denied_code});
}

inline bool is_denial(const Error& error) { return error.errnum == denied_code; }

// One lookup or connection.
struct Record {
  Authority destination;  // the host is the address where there is no name
  std::string protocol;   // "tcp", "udp" and so on; for a lookup, the query type
  std::string address;
  std::string rule;
  Result<> outcome;
  std::uint64_t bytes_out = 0;
  std::uint64_t bytes_in = 0;
  std::uint64_t id = 0;  // of a connection that the journal has announced
};

}  // namespace mayfly::proxy
