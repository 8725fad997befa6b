// The guest's name server. It answers from policy alone and forwards nothing, so data cannot leave in a
// query.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "proxy/policy.h"

namespace mayfly::proxy {

struct DnsAnswer {
  std::string message;
  Record record;
};

// Empty for bytes that are not a query with one question.
std::optional<DnsAnswer> answer_query(std::string_view query, Policy& policy);

}  // namespace mayfly::proxy
