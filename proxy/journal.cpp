#include "proxy/journal.h"

#include <sys/socket.h>

#include "lib/base/fd.h"
#include "lib/base/json_fields.h"
#include "lib/base/text.h"

namespace mayfly::proxy {
namespace {

bool is_denied(const Result<>& outcome) { return !outcome && is_denial(outcome.error()); }

Json describe(const Record& record, Json fields) {
  fields.update({{"host", record.destination.host},
                 {"port", record.destination.port},
                 {"rule", is_denied(record.outcome) ? "default-deny" : record.rule},
                 {"bytes_out", record.bytes_out},
                 {"bytes_in", record.bytes_in}});
  write_field(fields, "address", or_null(record.address));
  return fields;
}

Json describe_connection(const Record& record) {
  return describe(record, {{"id", record.id}, {"protocol", record.protocol}});
}

Json describe_request(const Authority& destination, const RequestRecord& record) {
  return {{"id", record.id},
          {"host", destination.host},
          {"port", destination.port},
          {"method", record.method},
          {"path", record.path},
          {"status", record.status == 0 ? Json() : Json(record.status)},
          {"rule", record.rule.value_or("default-deny")}};
}

Json with_decision(Json fields, const Result<>& outcome) {
  fields["decision"] = is_denied(outcome) ? "deny" : "allow";
  if (!outcome) fields[is_denied(outcome) ? "reason" : "error"] = outcome.error().message;
  if (is_denied(outcome)) write_field(fields, "allow_with", or_null(outcome.error().hint));
  return fields;
}

}  // namespace

Result<> Journal::has_room() const {
  if (allowed_ < limits_.allowed) return {};
  return deny(fmt::format("the sandbox has used up its {} network records", limits_.allowed));
}

// An owner that is gone has closed the lifeline too, so a failed write needs no handling here.
void Journal::tell_owner(const char* event, Json fields) const {
  fields["event"] = event;
  (void)write_all(owner_, dump_json(fields) + "\n");
}

bool Journal::write(const char* event, Json fields, const Result<>& outcome, bool carried_bytes) {
  if (!is_denied(outcome) || carried_bytes) {
    ++allowed_;
  } else if (++denials_ > limits_.denials) {
    return false;
  }
  tell_owner(event, with_decision(std::move(fields), outcome));
  return true;
}

// A lookup sends nothing out, so a full journal may let it pass unrecorded.
void Journal::lookup(const Record& record) {
  if (record.outcome && !has_room()) return;
  Json fields{{"type", record.protocol}};
  if (record.is_explained) fields["explained"] = true;
  write("dns", describe(record, std::move(fields)), record.outcome);
}

void Journal::announce(Record& record) {
  record.id = ++announced_;
  tell_owner("open", with_decision(describe_connection(record), {}));
}

void Journal::connection(const Record& record) {
  const bool written =
      write("connect", describe_connection(record), record.outcome, record.bytes_out + record.bytes_in > 0);
  if (!written && record.id != 0) tell_owner("dropped", {{"id", record.id}});
}

void Journal::announce(const Authority& destination, RequestRecord& record) {
  record.id = ++announced_;
  tell_owner("sent", with_decision(describe_request(destination, record), {}));
}

void Journal::request(const Authority& destination, const RequestRecord& record) {
  write("request", describe_request(destination, record),
        record.rule ? Result<>() : Failure(record.rule.error()));
}

void Journal::secret_use(const std::string& name, const std::string& host, const Result<>& decision) {
  write("secret_use", {{"name", name}, {"host", host}}, decision);
}

void Journal::secret_event(const std::string& name, const std::string& host, SecretEvent event) {
  ++allowed_;
  const char* decision = event == SecretEvent::scrubbed  ? "scrubbed"
                         : event == SecretEvent::refused ? "refused"
                                                         : "cookie_removed";
  tell_owner("secret_use", {{"name", name}, {"host", host}, {"decision", decision}});
}

void Journal::updated(const std::string& ca_certificate) const {
  tell_owner("updated", {{"ca_certificate", ca_certificate}});
}

void Journal::export_state(const std::vector<Secret>& secrets, const std::string& authority) const {
  for (const Secret& secret : secrets)
    tell_owner("secret", {{"name", secret.name}, {"value_hex", to_hex(secret.value)}});
  tell_owner("exported", {{"authority", authority}});
}

void Journal::finish() const {
  tell_owner("finished", {{"unrecorded_denials", denials_ - std::min(denials_, limits_.denials)}});
  ::shutdown(owner_, SHUT_WR);
}

}  // namespace mayfly::proxy
