// The decision on one request to a host that has URL rules. It makes no system call.
#pragma once

#include <span>

#include "lib/http/reader.h"
#include "proxy/decision.h"

namespace mayfly::proxy {

// The path in a request's target, as it was sent, without the query.
std::string_view path_of(const HttpHead& head);

// Returns the rule that allows the request, or a denial.
Result<std::string> check_request(const HttpHead& head, std::span<const Rule* const> rules,
                                  const Authority& destination, bool over_tls);

}  // namespace mayfly::proxy
