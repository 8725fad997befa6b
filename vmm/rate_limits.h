// Rate limiters as JSON, in Firecracker's format.
#pragma once

#include "devices/rate_limiter.h"
#include "lib/base/json.h"

namespace mayfly::vmm {

// A bucket that limits nothing is kept, since in a PATCH it takes the old one away.
Result<devices::RateLimit> parse_rate_limiter(JsonObject& fields, const std::string& key);

// A member of a JSON object with a comma before it, or nothing if it limits nothing.
std::string rate_limiter_member(const char* key, const devices::RateLimit& limit);

// Limits on all drives together, beside each one's own. Firecracker has none such.
struct DriveLimits {
  devices::RateLimit read;
  devices::RateLimit write;
};

Result<DriveLimits> parse_drive_limits(JsonObject fields);

// As rate_limiter_member().
std::string drive_limits_member(const DriveLimits& limits);

}  // namespace mayfly::vmm
