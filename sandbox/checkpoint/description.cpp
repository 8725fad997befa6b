#include "sandbox/checkpoint/description.h"

#include <nlohmann/json.hpp>

#include "lib/policy/all_limits.h"
#include "sandbox/checkpoint/saved_settings.h"
#include "sandbox/records.h"

namespace mayfly::checkpoint {

std::string format_to_the_second(std::int64_t unix_ns) {
  const std::string time = format_time(unix_ns / 1'000'000);
  return time.substr(0, time.find('.')) + "Z";
}

api::CheckpointInfo describe(const Record& record) {
  const Spec spec = spec_of(record).value_or(Spec());
  return {.id = record.id,
          .name = or_null(record.name),
          .sandbox = record.sandbox,
          .tenant = or_null(record.tenant),
          .image = spec.image,
          .labels = spec.labels,
          .limits = describe_limits(spec.limits),
          .secrets = secrets_of(record),
          .created = format_to_the_second(record.created_ns),
          .expires = format_to_the_second(record.expires_ns),
          .age_ms = age_of(record.created_ns).count(),
          .expires_in_ms = std::max<std::int64_t>((record.expires_ns - unix_time_ns()) / 1'000'000, 0),
          .state_age_ms = age_of(record.state_since_ns).count(),
          .own_bytes = record.own_bytes};
}

api::CheckpointInfo describe(const Listing& listing) {
  if (listing.record) return describe(*listing.record);
  return {.id = listing.id, .name = or_null(listing.name), .error = listing.record.error().message};
}

api::SandboxInfo describe_paused(const Listing& listing) {
  const api::CheckpointInfo saved = describe(listing);
  if (!listing.record) return {.id = listing.id, .name = saved.name, .state = "paused", .error = saved.error};
  const Record& record = *listing.record;
  return {.id = listing.id,
          .name = saved.name,
          .tenant = saved.tenant,
          .labels = saved.labels,
          .state = "paused",
          .image = saved.image,
          .started_from = "checkpoint",
          .parent = or_null(record.parent),
          .state_age_ms = saved.state_age_ms,
          .limits = saved.limits,
          .started_ms = record.started_ns / 1'000'000,
          .age_ms = age_of(record.started_ns).count(),
          .remaining_ms = saved.limits.value("timeout_ms", std::int64_t{0}),
          .log = record.log,
          .expires = saved.expires,
          .expires_in_ms = saved.expires_in_ms,
          .own_bytes = saved.own_bytes,
          .secrets = saved.secrets};
}

}  // namespace mayfly::checkpoint
