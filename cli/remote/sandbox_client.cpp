#include "cli/remote/sandbox_client.h"

#include <nlohmann/json.hpp>

#include "base/error_kind.h"
#include "cli/log_reader.h"
#include "cli/remote/sent_sandbox.h"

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

Result<std::unique_ptr<SandboxClient>> SandboxClient::open(const PoolClient& pool, const std::string& sandbox,
                                                           const WaitLimit& limit) {
  auto sent = pool.is_remote() ? TRY(open_sent_sandbox(pool, sandbox, limit)) : nullptr;
  return sent ? std::move(sent) : std::make_unique<SandboxClient>(pool, sandbox, limit);
}

Result<Json> SandboxClient::sync() {
  auto answer = call("POST", "/sync");
  if (!answer || !answer->contains("waiting")) return answer;
  return fail(ErrorKind::conflict, "the mounts of {} were sent from another machine, or another state folder",
              sandbox_);
}

Result<Json> SandboxClient::refresh(const RefreshRequest& request) {
  return call("POST", "/refresh", dump_json({{"reset_git", request.resets_git}}));
}

Result<> SandboxClient::diff(const DiffRequest& request, const Exchange::TakeNote& take_note,
                             const TakeBytes& take) {
  std::string target = sandbox_target(sandbox_, fmt::format("/diff?escape={}", request.escapes));
  for (const auto& path : request.paths) target += "&path=" + percent_encode(path);
  return TRY(pool_.open("GET", target)).receive_after_notes(take_note, take, limit_);
}

Result<Json> SandboxClient::pause(const std::string& body) {
  return with_advice(call("POST", "/pause", body), sandbox_);
}

Result<Json> SandboxClient::remove(bool abandons) {
  auto end = call("DELETE", abandons ? "?abandon=true" : "");
  if (end || end.error().kind != ErrorKind::not_found || !pool_.is_remote())
    return with_advice(std::move(end), sandbox_);
  const auto waiting = pool_.call("GET", changes_target(sandbox_), "", limit_);
  if (!waiting) return end;
  const std::string id = field_text(*waiting, "sandbox");
  if (!abandons) return with_hint(Failure(end.error()), how_to_fetch(id));
  TRY(pool_.call("DELETE", changes_target(id), "", limit_));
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
