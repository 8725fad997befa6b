#include "cli/log/run.h"

#include "cli/log/lines.h"
#include "lib/rules/presets.h"

namespace mayfly::cli {
namespace {

std::uint64_t milliseconds(const Json& record, const char* key) {
  return std::min<std::uint64_t>(field_count(record, key), INT64_MAX / 2);
}

void add_start(LoggedRun& run, const Json& record) {
  // A sandbox that is resumed is no new run, but its state has an age like a copy's.
  if (record.contains("state_age_ms")) run.state_ages.push_back(milliseconds(record, "state_age_ms"));
  run.reason.clear();
  run.changes.clear();
  if (std::exchange(run.has_started, true)) return;
  run.time = field_text(record, "time");
  run.name = field_text(record, "name");
  run.parent = field_text(record, "parent");
  if (member(record, "labels").is_object()) run.labels = member(record, "labels");
  run.command = member(record, "command");
  run.logs_reads = member(record, "logs_reads") == true;
  for (const Json& mount : member(record, "mounts"))
    run.mounts[field_text(mount, "guest")] = field_text(mount, "host");
  for (const Json& secret : member(record, "secrets"))
    run.secrets.push_back(secret.is_string() ? secret.get<std::string>() : dump_json(secret));
  for (const Json& host : member(record, "allow_hosts"))
    run.has_internet |= host.is_string() && rules::is_internet(host.get<std::string>());
}

void add_traffic(LoggedRun& run, const std::string& event, const Json& record) {
  const std::string decision = field_text(record, "decision");
  if (event == "secret_use") {
    if (decision != "deny") run.facts[Fact::secret].insert(field_text(record, "name"));
  } else if (decision == "deny") {
    ++run.denials[destination_of(record)];
    run.facts[Fact::denied].insert(field_text(record, "host"));
  } else if (event != "dns") {
    // The proxy answers a lookup itself.
    run.facts[Fact::contacted].insert(field_text(record, "host"));
  }
}

}  // namespace

void LoggedRun::add(const Json& record) {
  const std::string event = field_text(record, "event");
  if (event == "file_read") {
    facts[member(record, "certain") == false ? Fact::maybe_read : Fact::read].insert(path_of(record));
  } else if (event == "file_out" || event == "file_shown" ||
             (event == "file_withheld" && field_text(record, "direction") == "out")) {
    facts[Fact::written].insert(path_of(record));
  } else if (is_traffic(event)) {
    add_traffic(*this, event, record);
  } else if (event == "start") {
    add_start(*this, record);
  } else if (event == "mount_sent") {
    mounts[field_text(record, "path")] = field_text(record, "host");
  } else if (event == "disk_in") {
    mounts.try_emplace(field_text(record, "path"));
  } else if (event == "exec_start" || event == "exec") {
    if (first_command.is_null()) first_command = member(record, "command");
    ++(event == "exec" ? commands_ended : commands_started);
    if (event == "exec_start") return;
    last_exit_code = member(record, "exit_code");
    commands_failed += last_exit_code == 0 ? 0 : 1;
    facts[Fact::exit_code].insert(field_text(record, "exit_code"));
  } else if (event == "limit") {
    ++limit_hits[field_text(record, "limit")];
    facts[Fact::limit].insert(field_text(record, "limit"));
  } else if (event == "end") {
    reason = field_text(record, "reason");
    end_exit_code = member(record, "exit_code");
    lifetime = std::min<std::uint64_t>(lifetime + milliseconds(record, "lifetime_ms"), INT64_MAX / 2);
    changes = field_text(record, "changes");
    if (field_text(record, "writeback") == "lost" && changes != "discarded") changes = "lost";
  } else if (event == "manifest" && field_text(record, "of") == "file_read") {
    // Only a segment that cannot be read is left as such a record.
    facts[Fact::maybe_read].insert("/");
  }
}

// Reads are logged when a command ends and when the sandbox does, so a log that lacks either may lack some.
void LoggedRun::finish(const std::function<bool(const std::string& id)>& is_alive) {
  if (!changes.empty() && changes != "none") facts[Fact::changes].insert(changes);
  const bool is_unfinished = reason.empty() && commands_started > commands_ended;
  if (is_unfinished) facts[Fact::exit_code].insert("unfinished");
  if (is_unfinished || !logs_reads || (reason.empty() && !is_alive(id))) {
    for (const auto& [guest, host] : mounts)
      facts[Fact::maybe_read].insert(guest.ends_with('/') ? guest : guest + "/");
  }
  std::erase_if(facts[Fact::maybe_read],
                [&](const std::string& path) { return facts[Fact::read].contains(path); });
}

Json LoggedRun::exit_code() const {
  if (reason.empty()) return commands_started > commands_ended ? Json() : last_exit_code;
  return end_exit_code == 0 && command.empty() && !last_exit_code.is_null() ? last_exit_code : end_exit_code;
}

}  // namespace mayfly::cli
