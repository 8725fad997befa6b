// The decisions on what a guest sends: which protocol it speaks, and whether URL rules allow a request. They
// make no system call.
#pragma once

#include <span>

#include "lib/http/reader.h"
#include "proxy/decision.h"

namespace mayfly::proxy {

enum class Protocol {
  undecided,  // hold the bytes, and wait for more
  part_line,  // an unfinished line, which may be HTTP or may need an answer: send it on, and wait
  tls,
  http,
  other,
};

// Tells a connection's protocol from the first bytes that its client sends.
//
// On ports 80 and 443, what is neither TLS nor SSH counts as HTTP and must parse as such. So a guest cannot
// dodge the check of the Host field with a malformed request that a lenient server accepts.
Protocol recognise(std::string_view first_bytes, std::uint16_t port);

// The path in a request's target, as it was sent, without the query.
std::string_view path_of(const HttpHead& head);

// Returns the rule that allows the request, or a denial.
Result<std::string> check_request(const HttpHead& head, std::span<const Rule* const> rules,
                                  const Authority& destination, bool over_tls);

}  // namespace mayfly::proxy
