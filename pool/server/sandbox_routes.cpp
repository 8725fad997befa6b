// Creating, showing and ending sandboxes.

#include <nlohmann/json.hpp>

#include "lib/api/refusal.h"
#include "lib/base/base64.h"
#include "lib/policy/all_limits.h"
#include "pool/server/answer.h"
#include "pool/server/requests.h"
#include "pool/server/routes.h"
#include "sandbox/checkpoint/description.h"

namespace mayfly::pool {
namespace {

using checkpoint::Kind;

// Version 1 of a checkpoint does not say what became of the changes. Its pause wrote them back, unless the
// sandbox was a copy.
Result<Delivery> delivery_at_pause(const checkpoint::Listing& paused) {
  if (!paused.record) return Delivery{Writeback::lost};
  if (paused.record->delivery) return *paused.record->delivery;
  const Spec spec = checkpoint::spec_of(*paused.record).value_or(Spec());
  if (std::ranges::none_of(spec.workspace.mounts, &MountSpec::writable)) return Delivery();
  if (spec.workspace.discard) return Delivery{.place = ChangesPlace::discarded};
  if (!spec.workspace.changes_to.empty())
    return Delivery{.place = ChangesPlace::in_folder, .folder = spec.workspace.changes_to};
  if (paused.record->parent.empty() || spec.sync_every) return Delivery{.place = ChangesPlace::applied};
  return with_hint(
      fail(ErrorKind::conflict, "the paused copy {} may have the only copy of some changes", paused.id),
      "resume it first, or pass --abandon");
}

// A pause has made the changes safe, so all that is left is to say where they are and forget the sandbox.
Result<> destroy_paused(const Call& call, bool abandons) {
  const checkpoint::Listing paused = TRY(call.store().find(Kind::paused, call.id));
  const auto known = delivery_at_pause(paused);
  Delivery delivery =
      abandons ? known.value_or(Delivery{Writeback::lost, ChangesPlace::discarded}) : TRY(known);
  const WaitingChanges waiting = BlobStore(call.pool.home(), paused.tenant).changes();
  // A resume that was cut short may have cleared the mark that says that these changes are the last.
  const bool is_waiting = waiting.set_last(paused.id, true).has_value();
  if (is_waiting) delivery.add({Writeback::waiting, ChangesPlace::on_server});
  TRY(call.pool.checkpoints().remove(Kind::paused, paused.id));
  if (is_waiting && abandons) {
    waiting.drop(paused.id);
    delivery = {Writeback::lost, ChangesPlace::discarded};
  }
  const auto log = BoundaryLog::open(paused.record ? paused.record->log : "/dev/null", paused.id);
  const auto nowhere = TRY(BoundaryLog::open("/dev/null", paused.id));
  const int status = delivery.outcome >= Writeback::conflict ? failure_status : 0;
  const api::SandboxInfo info = checkpoint::describe_paused(paused);
  Json body = TRY(parse_json(record_end(log ? **log : *nowhere, {.outcome = {.exit_code = status},
                                                                 .delivery = delivery,
                                                                 .name = info.name.value_or(""),
                                                                 .labels = info.labels})));
  body["notes"] = Json::array();
  if (delivery.place == ChangesPlace::kept) body["notes"].push_back(how_to_apply(delivery.folder));
  return call.answer(200, body);
}

Result<> answer_end(const Call& call, const FinalReport& report) {
  Json body = TRY(parse_json(report.record));
  body["notes"] = report.notes;
  return call.answer(200, body);
}

}  // namespace

api::SandboxInfo describe_sandbox(const Call& call, Session& session) {
  const SessionInfo& info = session.info();
  Limits limits = info.limits;
  limits.timeout = session.lifetime();
  const Duration longest = call.ceilings().limits.timeout;
  return {.id = info.id,
          .name = or_null(info.name),
          .tenant = or_null(info.tenant),
          .labels = info.labels,
          .state = name_of(session.state()),
          .image = info.image,
          .started_from = info.started_from,
          .parent = or_null(info.copy_origin.parent),
          .state_age_ms = age_of(info.copy_origin.state_since_ns).count(),
          .limits = describe_limits(limits),
          .started_ms = info.started_ns / 1'000'000,
          .age_ms = since(info.started).count(),
          .remaining_ms = time_left_ms(session.deadline()),
          .max_lifetime_ms = longest == Duration::max() ? Nullable<std::int64_t>() : longest.count(),
          .log = call.tenant ? "" : info.log,
          .live = info.is_live ? std::optional(true) : std::nullopt};
}

api::SandboxInfo describe_paused(const Call& call, const checkpoint::Listing& paused) {
  api::SandboxInfo info = checkpoint::describe_paused(paused);
  if (!paused.record) return info;
  if (call.tenant) info.log.clear();
  const checkpoint::Keys keys = call.pool.checkpoints().keys_of(paused.record->id);
  std::erase_if(info.missing_secrets.emplace(checkpoint::secrets_of(*paused.record)),
                [&](const std::string& name) { return keys.secrets.contains(name); });
  return info;
}

Result<> answer_with_notes(const Call& call, int status, Session& session) {
  api::SandboxInfo info = describe_sandbox(call, session);
  info.notes = session.notes().take();
  return call.answer(status, info);
}

Result<> answer_failed_claim(const Call& call, const Session::Started& started) {
  const FinalReport report = started.session->wait_for_end();
  const HttpResponse response =
      api::error_response(started.claimed.error(),
                          {{"notes", report.notes}, {"end", parse_json(report.record).value_or(Json())}});
  call.pool.metrics().count_refusal(response.status);
  call.client.answer(response);
  return {};
}

Result<> create_sandbox(const Call& call) {
  Pool::Request wanted{.spec = TRY(parse_sandbox_request(TRY(call.client.read_body()), call.principal())),
                       .client_has_left = [&] { return call.client.has_hung_up(); }};
  const Session::Started started = TRY(call.pool.start(wanted));
  if (!started.claimed) return answer_failed_claim(call, started);
  Session& session = *started.session;
  // If the client has left, no one will learn the sandbox's id, so end it now.
  if (call.client.has_hung_up()) session.ask_to_end(killed_outcome());
  return answer_with_notes(call, 201, session);
}

Result<> list_sandboxes(const Call& call) {
  api::SandboxList all;
  const auto wanted = TRY(parse_label_query(call.client.query()));
  std::set<std::string> listed;
  const auto add = [&](api::SandboxInfo sandbox) {
    if (listed.insert(sandbox.id).second && api::has_labels(sandbox, wanted))
      all.sandboxes.push_back(std::move(sandbox));
  };
  for (const auto& session : call.sessions()) add(describe_sandbox(call, *session));
  for (const auto& paused : call.store().list(Kind::paused)) add(describe_paused(call, paused));
  return call.answer(200, all);
}

Result<> inspect_sandbox(const Call& call) {
  const auto session = call.pool.find(call.id);
  if (session) return call.answer(200, describe_sandbox(call, **session));
  const auto paused = call.store().find(Kind::paused, call.id);
  return paused ? call.answer(200, describe_paused(call, *paused)) : Failure(session.error());
}

Result<> update_sandbox(const Call& call) {
  const PolicyChange change = TRY(parse_update_request(TRY(call.client.read_body())));
  const auto session = TRY(call.pool.find(call.id));
  TRY(call.pool.update(*session, change));
  // Nobody reads the answer to a renewal in the background, so the notes wait for the next request.
  if (change.only_renews_secrets()) return call.answer(200, describe_sandbox(call, *session));
  return answer_with_notes(call, 200, *session);
}

Result<> destroy_sandbox(const Call& call) {
  const bool abandon = TRY(parse_switch_query(call.client.query(), "abandon"));
  auto found = call.pool.find(call.id);
  if (!found && found.error().kind == ErrorKind::conflict) return destroy_paused(call, abandon);
  const auto session = TRY(std::move(found));
  if (abandon) session->abandon();
  const FinalReport report = abandon ? session->wait_for_end() : TRY(session->end());
  // A pause may have come first.
  return report.outcome.reason == Reason::paused ? destroy_paused(call, abandon) : answer_end(call, report);
}

Result<> hold_sandbox(const Call& call) {
  const auto session = TRY(call.pool.find(call.id));
  session->is_held = true;
  // Until the client hangs up or the sandbox ends.
  (void)wait_for(call.client.socket(), 0, {no_deadline, session->end_event()});
  session->ask_to_end(killed_outcome());
  return answer_end(call, session->wait_for_end());
}

Result<> sync_sandbox(const Call& call) {
  const SyncBody request = TRY(parse_sync_request(TRY(call.client.read_body())));
  const auto session = TRY(call.pool.find(call.id));
  const Mounts::Synced synced = TRY(request.stops_tasks ? session->stop_and_sync(request.streams)
                                                        : session->sync(request.streams, request.merges));
  Json body = synced.report.describe();
  if (synced.waiting) body["waiting"] = synced.waiting->describe();
  for (const auto& names : synced.names) body["names"].push_back(to_base64(names));
  return call.answer(200, body);
}

}  // namespace mayfly::pool
