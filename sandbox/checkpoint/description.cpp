#include "sandbox/checkpoint/description.h"

#include <array>
#include <nlohmann/json.hpp>

#include "lib/policy/all_limits.h"
#include "sandbox/checkpoint/saved_settings.h"
#include "sandbox/records.h"

namespace mayfly::checkpoint {
namespace {

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json describe_unreadable(const Listing& listing) {
  return {{"id", listing.id}, {"name", or_null(listing.name)}, {"error", listing.record.error().message}};
}

}  // namespace

std::string format_time(std::int64_t unix_ns) {
  const time_t seconds = unix_ns / 1'000'000'000;
  tm utc{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", ::gmtime_r(&seconds, &utc));
  return text.data();
}

std::int64_t age_ms(std::int64_t unix_ns) {
  return std::max<std::int64_t>((unix_time_ns() - unix_ns) / 1'000'000, 0);
}

Json describe(const Record& record) {
  const Spec spec = spec_of(record).value_or(Spec());
  return {{"id", record.id},
          {"name", or_null(record.name)},
          {"sandbox", record.sandbox},
          {"tenant", or_null(record.tenant)},
          {"image", spec.image},
          {"labels", spec.labels},
          {"limits", describe_limits(spec.limits)},
          {"secrets", secrets_of(record)},
          {"created", format_time(record.created_ns)},
          {"expires", format_time(record.expires_ns)},
          {"age_ms", age_ms(record.created_ns)},
          {"expires_in_ms", std::max<std::int64_t>((record.expires_ns - unix_time_ns()) / 1'000'000, 0)},
          {"state_age_ms", age_ms(record.state_since_ns)},
          {"own_bytes", record.own_bytes}};
}

Json describe(const Listing& listing) {
  return listing.record ? describe(*listing.record) : describe_unreadable(listing);
}

Json describe_paused(const Listing& listing) {
  Json fields = describe(listing);
  fields.update({{"id", listing.id}, {"state", "paused"}});
  if (!listing.record) return fields;
  const Record& record = *listing.record;
  for (const char* key : {"sandbox", "created"}) fields.erase(key);
  fields.update({{"started_ms", record.started_ns / 1'000'000},
                 {"age_ms", age_ms(record.started_ns)},
                 {"remaining_ms", fields["limits"]["timeout_ms"]},
                 {"started_from", "checkpoint"},
                 {"parent", or_null(record.parent)},
                 {"log", record.log}});
  return fields;
}

}  // namespace mayfly::checkpoint
