// Checkpoints, forks, pausing and resuming.

#include <nlohmann/json.hpp>

#include "pool/copies.h"
#include "pool/server/routes.h"
#include "sandbox/checkpoint/description.h"

namespace mayfly::pool {
namespace {

using checkpoint::Kind;

Result<checkpoint::SaveRequest> read_save_request(const Call& call, Kind kind) {
  const Ceilings& ceilings = call.ceilings();
  auto request = TRY(parse_save_request(TRY(call.client.read_body()), kind, ceilings.default_ttl()));
  if (request.ttl == Duration::max())
    request.ttl = std::min(ceilings.checkpoint_ttl, call.pool.config().ceilings.checkpoint_ttl);
  TRY(ceilings.check_ttl(request.ttl));
  TRY(call.pool.config().ceilings.check_ttl(request.ttl));
  return request;
}

}  // namespace

Result<> create_checkpoint(const Call& call) {
  const checkpoint::SaveRequest request = TRY(read_save_request(call, Kind::checkpoint));
  const auto session = TRY(call.pool.find(call.id));
  const checkpoint::Saved saved = TRY(call.pool.checkpoints().save(*session, request));
  api::CheckpointInfo body = checkpoint::describe(saved.checkpoint->record);
  body.stood_still_ms = saved.stood_still.count();
  body.notes = session->notes().take();
  return call.answer(201, body);
}

Result<> list_checkpoints(const Call& call) {
  api::CheckpointList all;
  for (const auto& listing : call.store().list(Kind::checkpoint))
    all.checkpoints.push_back(checkpoint::describe(listing));
  return call.answer(200, all);
}

Result<> inspect_checkpoint(const Call& call) {
  return call.answer(200, checkpoint::describe(TRY(call.store().find(Kind::checkpoint, call.item))));
}

Result<> remove_checkpoint(const Call& call) {
  const auto listing = TRY(call.store().find(Kind::checkpoint, call.item));
  TRY(call.pool.checkpoints().remove(Kind::checkpoint, listing.id));
  return call.answer(200, checkpoint::describe(listing));
}

Result<> fork_sandbox(const Call& call) {
  const ForkRequest request = TRY(parse_fork_request(TRY(call.client.read_body()), call.tenant.get()));
  const auto parent = TRY(call.pool.find(call.id));
  const auto copies =
      TRY(fork_session(call.pool, *parent, request, [&] { return call.client.has_hung_up(); }));
  // If the client has left, no one will learn the copies' ids, so they end now.
  const bool is_deserted = call.client.has_hung_up();
  api::Copies all{.notes = parent->notes().take()};
  for (const auto& copy : copies) {
    if (is_deserted) copy->ask_to_end(killed_outcome());
    all.sandboxes.push_back(describe_sandbox(call, *copy));
    for (auto& note : copy->notes().take()) {
      if (std::ranges::count(all.notes, note) == 0) all.notes.push_back(std::move(note));
    }
  }
  return call.answer(201, all);
}

Result<> pause_sandbox(const Call& call) {
  const checkpoint::SaveRequest request = TRY(read_save_request(call, Kind::paused));
  const auto session = TRY(call.pool.find(call.id));
  if (session->info().runs_one_command)
    return fail(ErrorKind::conflict,
                "the sandbox {} runs one command for a client that waits, so it cannot be paused", call.id);
  const checkpoint::Record record = TRY(call.pool.checkpoints().pause(*session, request)).checkpoint->record;
  const FinalReport report = session->wait_for_end();
  Json body = describe_paused(call, {.id = record.sandbox, .record = record});
  report.delivery.write_to(body);
  body["notes"] = report.notes;
  return call.answer(200, body);
}

Result<> resume_sandbox(const Call& call) {
  const GivenPolicy given = TRY(parse_resume_request(TRY(call.client.read_body()), call.tenant.get()));
  if (call.pool.find(call.id)) return fail(ErrorKind::conflict, "the sandbox {} is not paused", call.id);
  const auto session =
      TRY(resume_session(call.pool, call.id, given, [&] { return call.client.has_hung_up(); }));
  return answer_with_notes(call, 200, *session);
}

}  // namespace mayfly::pool
