#include "vmm/rate_limits.h"

namespace mayfly::vmm {
namespace {

using devices::BucketConfig;

Result<std::optional<BucketConfig>> parse_bucket(JsonObject& limiter, const std::string& key) {
  const Json* section = limiter.find(key);
  if (section == nullptr) return std::nullopt;
  JsonObject fields(*section, limiter.name_of(key));
  fields.require({"size", "refill_time"});
  const auto number = [&](const char* name) { return fields.integer(name, 0, INT64_MAX).value_or(0); };
  const BucketConfig bucket{number("size"), number("refill_time"), number("one_time_burst")};
  TRY(fields.finish());
  return bucket;
}

std::string bucket_member(const char* key, const std::optional<BucketConfig>& bucket) {
  if (!bucket || !bucket->limits()) return "";
  return fmt::format(R"(,"{}":{{"size":{},"refill_time":{},"one_time_burst":{}}})", key, bucket->size,
                     bucket->refill_time_ms, bucket->one_time_burst);
}

std::string object_member(const char* key, const std::string& members) {
  return members.empty() ? "" : fmt::format(R"(,"{}":{{{}}})", key, members.substr(1));
}

}  // namespace

Result<devices::RateLimit> parse_rate_limiter(JsonObject& fields, const std::string& key) {
  devices::RateLimit limit;
  const Json* section = fields.find(key);
  if (section == nullptr) return limit;
  JsonObject buckets(*section, fields.name_of(key));
  limit.bandwidth = TRY(parse_bucket(buckets, "bandwidth"));
  limit.ops = TRY(parse_bucket(buckets, "ops"));
  TRY(buckets.finish());
  return limit;
}

std::string rate_limiter_member(const char* key, const devices::RateLimit& limit) {
  return object_member(key, bucket_member("bandwidth", limit.bandwidth) + bucket_member("ops", limit.ops));
}

Result<DriveLimits> parse_drive_limits(JsonObject fields) {
  DriveLimits limits;
  limits.read = TRY(parse_rate_limiter(fields, "read_rate_limiter"));
  limits.write = TRY(parse_rate_limiter(fields, "write_rate_limiter"));
  TRY(fields.finish());
  return limits;
}

std::string drive_limits_member(const DriveLimits& limits) {
  return object_member("drive-limits", rate_limiter_member("read_rate_limiter", limits.read) +
                                           rate_limiter_member("write_rate_limiter", limits.write));
}

}  // namespace mayfly::vmm
