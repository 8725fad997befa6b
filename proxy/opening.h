// Telling a connection's protocol from the first bytes that its client sends.
#pragma once

#include <cstdint>
#include <string_view>

namespace mayfly::proxy {

enum class Protocol {
  undecided,  // hold the bytes, and wait for more
  part_line,  // an unfinished line, which may be HTTP or may need an answer: send it on, and wait
  tls,
  http,
  other,
};

// On ports 80 and 443, what is neither TLS nor SSH counts as HTTP and must parse as such. So a guest cannot
// dodge the check of the Host field with a malformed request that a lenient server accepts.
Protocol recognise(std::string_view first_bytes, std::uint16_t port);

}  // namespace mayfly::proxy
