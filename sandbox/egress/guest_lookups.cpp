#include "sandbox/egress/guest_lookups.h"

#include <arpa/nameser.h>

#include <nlohmann/json.hpp>

#include "lib/base/text.h"
#include "lib/rules/rule.h"

namespace mayfly {
namespace {

std::string name_of_type(std::uint16_t type) {
  if (type == ns_t_a) return "A";
  if (type == ns_t_aaaa) return "AAAA";
  return fmt::format("TYPE{}", type);  // RFC 3597, section 5
}

}  // namespace

void GuestLookups::record(BoundaryLog& log, std::string_view name, std::uint16_t type) {
  const std::lock_guard lock(mutex_);
  if (++count_ > max_records) return;
  const std::string host = to_lower(name.substr(0, NS_MAXCDNAME));
  // The user may paste the flag into a shell, so only a well-formed name gets one.
  const bool can_be_allowed =
      rules::canonical_host(host) == host && !rules::Address::parse(host) && !host.ends_with(".arpa");
  const Json fields{{"type", name_of_type(type)},
                    {"host", host},
                    {"port", NS_DEFAULTPORT},
                    {"address", nullptr},
                    {"decision", "deny"},
                    {"rule", "default-deny"},
                    {"bytes_out", 0},
                    {"bytes_in", 0},
                    {"reason", "the sandbox has no network"},
                    {"allow_with", can_be_allowed ? Json("--allow-host " + host) : Json()},
                    {"reported_by", "guest"}};
  log.record(LogEvent::dns, fields);
  tally_.add("dns", fields);
}

std::vector<std::string> GuestLookups::finish(BoundaryLog& log) {
  const std::lock_guard lock(mutex_);
  if (count_ > max_records) {
    const std::uint64_t unrecorded = count_ - max_records;
    tally_.add_unrecorded(unrecorded);
    log.record(LogEvent::dns,
               {{"host", "*"}, {"decision", "deny"}, {"rule", "default-deny"}, {"unrecorded", unrecorded}});
  }
  return tally_.notes();
}

}  // namespace mayfly
