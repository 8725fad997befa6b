// Creating, showing and ending sandboxes.

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "pool/answer.h"
#include "pool/refusal.h"
#include "pool/requests.h"
#include "pool/routes.h"

namespace mayfly::pool {
namespace {

Json describe(const Call& call, Session& session) {
  const SessionInfo& info = session.info();
  Limits limits = info.limits;
  limits.timeout = session.lifetime();
  const Duration longest = (call.tenant ? call.tenant->ceilings : call.pool.config().ceilings).limits.timeout;
  return {{"id", info.id},
          {"name", info.name.empty() ? Json() : Json(info.name)},
          {"tenant", info.tenant.empty() ? Json() : Json(info.tenant)},
          {"labels", info.labels},
          {"state", name_of(session.state())},
          {"image", info.image},
          {"started_from", info.started_from},
          {"limits", describe_limits(limits)},
          {"age_ms", since(info.started).count()},
          {"remaining_ms", time_left_ms(session.deadline())},
          {"max_lifetime_ms", longest == Duration::max() ? Json() : Json(longest.count())},
          {"log", call.tenant ? "" : info.log}};
}

Result<> answer_with_notes(const Call& call, int status, Session& session) {
  Json body = describe(call, session);
  body["notes"] = session.notes().take();
  return call.answer(status, body);
}

Result<> answer_end(const Call& call, Session& session) {
  const FinalReport report = session.wait_for_end();
  Json body = TRY(parse_json(report.record));
  body["notes"] = report.notes;
  return call.answer(200, body);
}

Outcome deserted() { return {Reason::cancelled, 128 + SIGKILL}; }

}  // namespace

void answer_failed_claim(const Call& call, const Session::Started& started) {
  const FinalReport report = started.session->wait_for_end();
  const HttpResponse response =
      error_response(started.claimed.error(),
                     fmt::format(R"(,"notes":{},"end":{})", dump_json(report.notes), trim(report.record)));
  call.pool.metrics().count_refusal(response.status);
  call.client.answer(response);
}

Result<> create_sandbox(const Call& call) {
  Pool::Request wanted{
      .spec = TRY(parse_sandbox_request(TRY(call.client.read_body()),
                                        call.pool.config().ceilings.lowered_defaults(), call.tenant.get())),
      .client_has_left = [&] { return call.client.has_hung_up(); }};
  const Session::Started started = TRY(call.pool.start(wanted));
  if (!started.claimed) {
    answer_failed_claim(call, started);
    return {};
  }
  Session& session = *started.session;
  // If the client has left, no one will learn the sandbox's id, so end it now.
  if (call.client.has_hung_up()) session.ask_to_end(deserted());
  return answer_with_notes(call, 201, session);
}

Result<> list_sandboxes(const Call& call) {
  Json all = Json::array();
  const auto wanted = TRY(parse_label_query(call.client.request().query));
  for (const auto& session : call.sessions()) {
    const auto& labels = session->info().labels;
    const auto has = [&](const std::string& label) {
      const auto found = labels.find(variable_name(label));
      return found != labels.end() && (label == found->first || label == found->first + "=" + found->second);
    };
    if (std::ranges::all_of(wanted, has)) all.push_back(describe(call, *session));
  }
  return call.answer(200, {{"sandboxes", all}});
}

Result<> inspect_sandbox(const Call& call) {
  return call.answer(200, describe(call, *TRY(call.pool.find(call.id))));
}

Result<> update_sandbox(const Call& call) {
  const PolicyChange change = TRY(parse_update_request(TRY(call.client.read_body())));
  const auto session = TRY(call.pool.find(call.id));
  TRY(call.pool.update(*session, change));
  return answer_with_notes(call, 200, *session);
}

Result<> destroy_sandbox(const Call& call) {
  const bool abandon = TRY(parse_switch_query(call.client.request().query, "abandon"));
  const auto session = TRY(call.pool.find(call.id));
  session->ask_to_end(Outcome{});
  if (abandon) session->abandon();
  return answer_end(call, *session);
}

Result<> hold_sandbox(const Call& call) {
  const auto session = TRY(call.pool.find(call.id));
  // Until the client hangs up or the sandbox ends.
  (void)wait_for(call.client.socket(), 0, {no_deadline, session->end_event()});
  session->ask_to_end(deserted());
  return answer_end(call, *session);
}

Result<> sync_sandbox(const Call& call) {
  TRY(call.client.read_body());
  const auto session = TRY(call.pool.find(call.id));
  const WritebackReport report = TRY(session->use(Session::Purpose::write_back))->sync();
  return call.answer(200, {{"writeback", name_of(report.outcome)}, {"notes", report.notes}});
}

}  // namespace mayfly::pool
