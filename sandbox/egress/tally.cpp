#include "sandbox/egress/tally.h"

#include <arpa/nameser.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lib/base/text.h"
#include "lib/rules/presets.h"
#include "lib/rules/rule.h"

namespace mayfly {
namespace {

std::string destination(JsonObject& record) {
  const std::string protocol = record.text("protocol").value_or("tcp");
  const std::uint64_t port = record.integer("port").value_or(0);
  return fmt::format("{}{}{}", record.text("host").value_or(""), port == 0 ? "" : fmt::format(":{}", port),
                     protocol == "tcp" ? "" : " (" + protocol + ")");
}

// One host of a registry is seldom enough, so its preset is offered too: first, in the form that cannot
// publish.
std::string with_preset(const std::string& flag) {
  constexpr std::string_view lead = "--allow-host ";
  const std::string preset = flag.starts_with(lead) ? rules::preset_of(flag.substr(lead.size())) : "";
  return preset.empty() ? flag : fmt::format("--allow-host {}:read or {}", preset, flag);
}

std::string name_of_type(std::uint16_t type) {
  if (type == ns_t_a) return "A";
  if (type == ns_t_aaaa) return "AAAA";
  return fmt::format("TYPE{}", type);  // RFC 3597, section 5
}

}  // namespace

void EgressTally::add(std::string_view event, const Json& record) {
  JsonObject fields(record);
  // The connection that follows has a denial of its own.
  if (fields.boolean("explained") == true) return;
  const std::string host = fields.text("host").value_or("");
  const std::string reason = fields.text("reason").value_or("");
  std::string what;
  const auto decision = fields.text("decision");
  if (decision == "scrubbed") {
    what = fmt::format("{} sent back the value of {}, and the task got asterisks in its place", host,
                       fields.text("name").value_or(""));
  } else if (decision == "cookie_removed") {
    what = fmt::format(
        "{0} has a secret, so it was not sent cookies that it had not set; allow them with "
        "--allow-credentials {0}",
        host);
  } else if (decision != "deny") {
    const auto error = fields.text("error");
    if (!error) return;
    what = fmt::format("the connection to {} failed: {}", destination(fields), *error);
  } else if (event == "secret_use") {
    what =
        fmt::format("{} got only the placeholder of {}: {}", host, fields.text("name").value_or(""), reason);
  } else if (event == "request") {
    what = fmt::format("denied {} {}{:.200}: {}", fields.text("method").value_or(""), host,
                       fields.text("path").value_or(""), reason);
  } else {
    what = fmt::format("denied {}: {}", event == "dns" ? host : destination(fields), reason);
  }

  if (const auto known = std::ranges::find(notes_, what, &Note::what); known != notes_.end()) {
    // A client asks for a name's IPv4 and IPv6 addresses at once, and that is one attempt.
    if (fields.text("type") != "AAAA") ++known->count;
  } else if (notes_.size() < max_notes) {
    notes_.push_back({what, fields.text("allow_with").value_or(""), fields.text("type") == "AAAA" ? 0U : 1U});
  } else {
    ++left_out_;
  }
}

std::vector<std::string> EgressTally::notes() const {
  std::vector<std::string> lines;
  for (const auto& [what, flag, count] : notes_) {
    std::string line = what;
    if (count > 1) line += fmt::format(" ({} times)", count);
    if (!flag.empty()) line += "; allow it with " + with_preset(flag);
    lines.push_back(printable(line));
  }
  if (left_out_ > 0) lines.push_back(fmt::format("and {} more denials or failures; see the log", left_out_));
  return lines;
}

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
