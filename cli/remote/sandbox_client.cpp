#include "cli/remote/sandbox_client.h"

#include <nlohmann/json.hpp>

#include "cli/log/reader.h"
#include "lib/api/answers.h"
#include "lib/api/requests.h"
#include "lib/base/error_kind.h"

namespace mayfly::cli {
namespace {

// The pool's answer says this only if another machine, or another state folder, sent the mounts.
Result<Json> with_advice(Result<Json> answer, const std::string& sandbox) {
  if (answer && Delivery::in(*answer).place == ChangesPlace::on_server) {
    const std::string id = field_text(*answer, answer->contains("sandbox") ? "sandbox" : "id");
    (*answer)["notes"].push_back(how_to_fetch(id.empty() ? sandbox : id));
  }
  return answer;
}

}  // namespace

Result<std::unique_ptr<SandboxClient>> SandboxClient::open(const PoolClient& named,
                                                           const std::string& sandbox,
                                                           const WaitLimit& limit) {
  const PoolClient pool = TRY(named.for_sandbox(sandbox));
  auto sent = pool.is_remote() ? TRY(open_sent_sandbox(pool, sandbox, limit)) : nullptr;
  return sent ? std::move(sent) : std::make_unique<SandboxClient>(pool, sandbox, limit);
}

Result<Json> SandboxClient::sync(bool merges) {
  auto answer = call(api::sync_sandbox(sandbox_), merges ? dump_json(api::Sync{.merge = true}) : "");
  if (!answer || !answer->contains("waiting")) return answer;
  return fail(ErrorKind::conflict, "the mounts of {} were sent from another machine, or another state folder",
              sandbox_);
}

Result<Json> SandboxClient::refresh(const RefreshRequest& request) {
  return call(api::refresh_sandbox(sandbox_), dump_json(api::Refresh{request.resets_git}));
}

Result<RoundReport> SandboxClient::catch_up(Occasion /*occasion*/, bool /*is_heard*/) {
  auto answer = TRY(api::read<api::CaughtUp>(call(api::catch_up_sandbox(sandbox_))));
  return RoundReport{!answer.came_back, std::move(answer.notes)};
}

Result<> SandboxClient::diff(const DiffRequest& request, const api::Request::TakeNote& take_note,
                             const TakeBytes& take) {
  auto target = api::get_diff(sandbox_).with("escape", request.escapes);
  if (request.lists_only) target = target.with("stat", true);
  if (request.since_start) target = target.with("since_start", true);
  for (const auto& path : request.paths) target = target.with("path", path);
  return TRY(pool_.open(target)).receive_after_notes(take_note, take, limit_);
}

Result<Json> SandboxClient::pause(const std::string& body) {
  return with_advice(call(api::pause_sandbox(sandbox_), body), sandbox_);
}

Result<Json> SandboxClient::remove(bool abandons) {
  auto end = call(api::destroy_sandbox(sandbox_).with("abandon", abandons));
  if (end || end.error().kind != ErrorKind::not_found || !pool_.is_remote())
    return with_advice(std::move(end), sandbox_);
  const auto waiting = api::read<api::ChangesInfo>(call(api::inspect_changes(sandbox_)));
  if (!waiting) return end;
  const std::string& id = waiting->sandbox;
  if (!abandons) return with_hint(Failure(end.error()), how_to_fetch(id));
  TRY(call(api::drop_changes(id)));
  const WritebackReport dropped{{Writeback::lost, ChangesPlace::discarded},
                                {"the changes that waited on the server are dropped"}};
  return Result<Json>(tl::in_place, dropped.describe());
}

Result<Json> SandboxClient::collect(Json end) {
  return with_advice(Result<Json>(tl::in_place, std::move(end)), sandbox_);
}

Result<Json> remove_sandbox(const PoolClient& pool, const std::string& sandbox) {
  return TRY(SandboxClient::open(pool, sandbox))->remove(false);
}

}  // namespace mayfly::cli
