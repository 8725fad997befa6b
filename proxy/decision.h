// Denials, and the record of what was decided.
#pragma once

#include <cstdint>
#include <string>

#include "lib/base/error_kind.h"
#include "proxy/rules.h"

namespace mayfly::proxy {

// A denial is the policy at work, and not a fault. Its hint is the flag that would allow what was denied.
inline Failure deny(std::string reason, std::string flag = "") {
  return Failure(Error{.message = std::move(reason), .hint = std::move(flag), .kind = ErrorKind::denied});
}

inline bool is_denial(const Error& error) { return error.kind == ErrorKind::denied; }

// One lookup or connection.
struct Record {
  Authority destination;  // the host is the address where there is no name
  std::string protocol;   // "tcp", "udp" and so on; for a lookup, the query type
  std::string address;
  std::string rule;
  Result<> outcome;
  std::uint64_t bytes_out = 0;
  std::uint64_t bytes_in = 0;
  std::uint64_t id = 0;       // of a connection that the journal has announced
  bool is_explained = false;  // a denied lookup that got an address, where the denial is explained
};

// What happened to a message at a secret's host.
enum class SecretEvent { scrubbed, cookie_removed, refused };

inline constexpr std::size_t max_logged_path = 2048;

// One request to a host that has URL rules.
struct RequestRecord {
  std::string method;
  std::string path;
  Result<std::string> rule;
  int status = 0;        // of the reply; 0 until it comes
  std::uint64_t id = 0;  // once the journal has announced it
};

}  // namespace mayfly::proxy
