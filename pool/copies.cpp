#include "pool/copies.h"

#include "lib/api/refusal.h"
#include "lib/policy/settings.h"

namespace mayfly::pool {
namespace {

using checkpoint::Kind;
using Origin = std::shared_ptr<const checkpoint::Checkpoint>;

Result<std::shared_ptr<Session>> start_from(Pool& pool, const Origin& origin, const checkpoint::Keys& keys,
                                            const GivenPolicy& given, const HasLeft& client_has_left,
                                            bool is_last = true) {
  Pool::Request request{
      .spec = TRY(make_copy_spec(pool.config().ceilings.lowered_defaults(), origin->record, keys, given)),
      .client_has_left = client_has_left,
      .origin = origin,
      .warns_of_room = is_last};
  const Session::Started started = TRY(pool.start(request));
  if (started.claimed) return started.session;
  started.session->wait_for_end();
  return Failure(started.claimed.error());
}

}  // namespace

Result<std::vector<std::shared_ptr<Session>>> fork_session(Pool& pool, Session& parent,
                                                           const ForkRequest& request,
                                                           const HasLeft& client_has_left) {
  if (const std::size_t most = pool.config().capacity.sandboxes; request.count >= most)
    return api::refuse(ErrorKind::past_ceiling, "count",
                       fmt::format("this pool has room for {} sandboxes, the parent among them", most));
  if (request.count > 1 &&
      std::ranges::count(request.given.settings, &setting_for("changes_to"), &Assignment::setting) > 0)
    return api::invalid("changes_to", "several copies would overwrite each other's changes in one folder");
  const checkpoint::Saved saved = TRY(pool.checkpoints().save(
      parent, {.kind = Kind::fork, .allows_plain_secrets = request.allows_plain_secrets}));
  std::vector<std::shared_ptr<Session>> copies;
  while (copies.size() < request.count) {
    const std::size_t number = copies.size() + 1;
    auto copy = start_from(pool, saved.checkpoint, saved.keys, request.policy_of_copy(number),
                           client_has_left, number == request.count);
    if (copy) {
      copies.push_back(std::move(*copy));
      continue;
    }
    for (const auto& started : copies) started->ask_to_end(killed_outcome());
    for (const auto& started : copies) started->wait_for_end();
    return Failure(copy.error());
  }
  return copies;
}

Result<std::shared_ptr<Session>> resume_session(Pool& pool, const std::string& id, const GivenPolicy& given,
                                                const HasLeft& client_has_left) {
  Checkpoints& checkpoints = pool.checkpoints();
  const Origin origin = TRY(checkpoints.store().open(Kind::paused, id));
  auto session =
      TRY(start_from(pool, origin, checkpoints.keys_of(origin->record.id), given, client_has_left));
  // If it was removed meanwhile, it must not run.
  if (const auto removed = checkpoints.remove(Kind::paused, origin->record.sandbox); !removed) {
    session->ask_to_end(Failure(removed.error()));
    return Failure(removed.error());
  }
  return session;
}

void resume_after_stop(Pool& pool) {
  for (const checkpoint::Listing& paused : pool.checkpoints().store().list(Kind::paused)) {
    if (!paused.record || paused.record->resumed_by.empty() ||
        paused.record->resumed_by != pool.config().name)
      continue;
    const auto resumed = resume_session(pool, paused.id, {}, [] { return false; });
    if (!resumed)
      tell_operator(
          fmt::format("{} stays paused until `mayfly resume`: {}", paused.id, resumed.error().message));
  }
}

}  // namespace mayfly::pool
