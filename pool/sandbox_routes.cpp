// Creating, showing and ending sandboxes.

#include <poll.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "pool/requests.h"
#include "pool/routes.h"

namespace mayfly::pool {
namespace {

Json describe(const Session& session) {
  const Profile& profile = session.profile();
  return {{"id", profile.id},
          {"state", session.state()},
          {"image", profile.image},
          {"started_from", profile.started_from},
          {"limits", describe_limits(profile.limits)},
          {"age_ms", since(profile.started).count()},
          {"remaining_ms", std::max<Duration::rep>(-since(profile.deadline).count(), 0)},
          {"log", profile.log}};
}

Result<> answer(const Call& call, int status, const Json& body) {
  call.client.answer({status, dump_json(body) + "\n"});
  return {};
}

Result<> answer_end(const Call& call, Session& session) {
  const End end = session.wait_for_end();
  Json body = TRY(parse_json(end.ending.record));
  body["notes"] = end.notes;
  return answer(call, 200, body);
}

Outcome deserted() { return {Reason::cancelled, 128 + SIGKILL}; }

}  // namespace

void answer_failed_claim(const Call& call, const Pool::Claimed& claimed) {
  const End end = claimed.session->wait_for_end();
  const HttpResponse response =
      error_response(claimed.status.error(),
                     fmt::format(R"(,"notes":{},"end":{})", dump_json(end.notes), trim(end.ending.record)));
  call.pool.metrics().count_refusal(response.status);
  call.client.answer(response);
}

Result<> create_sandbox(const Call& call) {
  Pool::Order order{.spec = TRY(parse_sandbox_request(TRY(call.client.read_body()),
                                                      call.pool.config().ceilings.lowered_defaults())),
                    .is_unwanted = [&] { return call.client.has_hung_up(); }};
  const Pool::Claimed claimed = TRY(call.pool.claim(order));
  if (!claimed.status) {
    answer_failed_claim(call, claimed);
    return {};
  }
  Session& session = *claimed.session;
  // No one would ever learn its id.
  if (call.client.has_hung_up()) session.ask_to_end(deserted());
  Json body = describe(session);
  body["notes"] = session.notes().take();
  return answer(call, 201, body);
}

Result<> list_sandboxes(const Call& call) {
  Json all = Json::array();
  for (const auto& session : call.pool.sessions()) all.push_back(describe(*session));
  return answer(call, 200, {{"sandboxes", all}});
}

Result<> inspect_sandbox(const Call& call) {
  return answer(call, 200, describe(*TRY(call.pool.find(call.id))));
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
  std::array<pollfd, 2> fds{{{call.client.socket(), 0}, {session->end_event(), POLLIN}}};
  TEMP_FAILURE_RETRY(::poll(fds.data(), fds.size(), -1));
  session->ask_to_end(deserted());
  return answer_end(call, *session);
}

Result<> sync_sandbox(const Call& call) {
  TRY(call.client.read_body());
  const auto session = TRY(call.pool.find(call.id));
  const WritebackReport report = TRY(session->use(Session::Purpose::write_back))->sync();
  return answer(call, 200, {{"writeback", name_of(report.outcome)}, {"notes", report.notes}});
}

}  // namespace mayfly::pool
