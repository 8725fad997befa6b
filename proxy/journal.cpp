#include "proxy/journal.h"

#include <sys/socket.h>

#include "lib/base/fd.h"
#include "lib/base/json.h"
#include "lib/base/text.h"

namespace mayfly::proxy {
namespace {

std::string quote_or_null(const std::string& text) { return text.empty() ? "null" : quote_json(text); }

bool is_denied(const Result<>& outcome) { return !outcome && is_denial(outcome.error()); }

std::string common_fields(const Record& record) {
  return fmt::format(R"("host":{},"port":{},"address":{},"rule":{},"bytes_out":{},"bytes_in":{})",
                     quote_json(record.destination.host), record.destination.port,
                     quote_or_null(record.address),
                     quote_json(is_denied(record.outcome) ? "default-deny" : record.rule), record.bytes_out,
                     record.bytes_in);
}

std::string connection_fields(const Record& record) {
  return fmt::format(R"("id":{},"protocol":{},{})", record.id, quote_json(record.protocol),
                     common_fields(record));
}

std::string request_fields(const Authority& destination, const RequestRecord& record) {
  return fmt::format(R"("id":{},"host":{},"port":{},"method":{},"path":{},"status":{},"rule":{})", record.id,
                     quote_json(destination.host), destination.port, quote_json(record.method),
                     quote_json(record.path), record.status == 0 ? "null" : std::to_string(record.status),
                     quote_json(record.rule.value_or("default-deny")));
}

std::string decision_fields(const Result<>& outcome) {
  if (outcome) return R"("decision":"allow")";
  const Error& error = outcome.error();
  if (!is_denial(error)) return R"("decision":"allow","error":)" + quote_json(error.message);
  return fmt::format(R"("decision":"deny","reason":{},"allow_with":{})", quote_json(error.message),
                     quote_or_null(error.hint));
}

}  // namespace

Result<> Journal::has_room() const {
  if (allowed_ < limits_.allowed) return {};
  return deny(fmt::format("the sandbox has used up its {} network records", limits_.allowed));
}

// An owner that is gone has closed the lifeline too, so a failed write needs no handling here.
bool Journal::write(const std::string& fields, const Result<>& outcome, bool carried_bytes) {
  if (!is_denied(outcome) || carried_bytes) {
    ++allowed_;
  } else if (++denials_ > limits_.denials) {
    return false;
  }
  (void)write_all(owner_, fmt::format("{{{},{}}}\n", fields, decision_fields(outcome)));
  return true;
}

// A lookup sends nothing out, so a full journal may let it pass unrecorded.
void Journal::lookup(const Record& record) {
  if (record.outcome && !has_room()) return;
  write(fmt::format(R"("event":"dns","type":{},{})", quote_json(record.protocol), common_fields(record)),
        record.outcome);
}

void Journal::announce(Record& record) {
  record.id = ++announced_;
  (void)write_all(
      owner_, fmt::format(R"({{"event":"open",{},"decision":"allow"}}{})", connection_fields(record), '\n'));
}

void Journal::connection(const Record& record) {
  const bool written = write(R"("event":"connect",)" + connection_fields(record), record.outcome,
                             record.bytes_out + record.bytes_in > 0);
  if (!written && record.id != 0)
    (void)write_all(owner_, fmt::format("{{\"event\":\"dropped\",\"id\":{}}}\n", record.id));
}

void Journal::announce(const Authority& destination, RequestRecord& record) {
  record.id = ++announced_;
  (void)write_all(owner_, fmt::format(R"({{"event":"sent",{},"decision":"allow"}}{})",
                                      request_fields(destination, record), '\n'));
}

void Journal::request(const Authority& destination, const RequestRecord& record) {
  write(R"("event":"request",)" + request_fields(destination, record),
        record.rule ? Result<>() : Failure(record.rule.error()));
}

void Journal::secret_use(const std::string& name, const std::string& host, const Result<>& decision) {
  write(fmt::format(R"("event":"secret_use","name":{},"host":{})", quote_json(name), quote_json(host)),
        decision);
}

void Journal::updated(const std::string& ca_certificate) const {
  (void)write_all(owner_, fmt::format(R"({{"event":"updated","ca_certificate":{}}}{})",
                                      quote_json(ca_certificate), '\n'));
}

void Journal::export_state(const std::vector<Secret>& secrets, const std::string& authority) const {
  for (const Secret& secret : secrets) {
    (void)write_all(owner_, fmt::format(R"({{"event":"secret","name":{},"value_hex":"{}"}}{})",
                                        quote_json(secret.name), to_hex(secret.value), '\n'));
  }
  (void)write_all(owner_,
                  fmt::format(R"({{"event":"exported","authority":{}}}{})", quote_json(authority), '\n'));
}

void Journal::finish() const {
  const std::uint64_t unrecorded = denials_ - std::min(denials_, limits_.denials);
  (void)write_all(owner_, fmt::format("{{\"event\":\"finished\",\"unrecorded_denials\":{}}}\n", unrecorded));
  ::shutdown(owner_, SHUT_WR);
}

}  // namespace mayfly::proxy
