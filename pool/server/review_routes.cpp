// A sandbox's changes as a patch, a refresh of its mounts, and folders as tars.

#include <filesystem>
#include <nlohmann/json.hpp>

#include "lib/base/text.h"
#include "pool/server/routes.h"

namespace mayfly::pool {
namespace {

// `work` is bounded by the time that a write-back may take, and like one it is never cut short.
template <typename Work>
auto with_sandbox(const Call& call, const Work& work)
    -> decltype(work(std::declval<Session&>(), std::declval<Sandbox&>())) {
  const auto session = TRY(call.pool.find(call.id));
  const auto sandbox = TRY(session->use(Session::Purpose::write_back));
  auto done = work(*session, *sandbox);
  return done ? std::move(done) : judge_file_failure(done.error(), *sandbox);
}

std::string as_comments(const std::vector<std::string>& notes) {
  std::string lines;
  for (const auto& note : notes) lines += "# " + printable(note) + "\n";
  return lines;
}

// Guards and records go by the names in a path, so it must have no `.` or `..`.
std::string plain_guest_path(const Session& session, const std::string& path) {
  std::string plain = std::filesystem::path(guest_path(session.info(), path)).lexically_normal();
  if (plain.size() > 1 && plain.ends_with('/')) plain.pop_back();
  return plain;
}

}  // namespace

Result<> send_spool(Connection& client, std::string_view type, const std::string& lead, const Spool& spool) {
  client.start_stream(type);
  client.add(lead);
  TRY(spool.read([&](std::string_view bytes) {
    client.add(bytes);
    return client.flush({after(std::chrono::minutes(1)), -1});
  }));
  client.end_stream(after(std::chrono::minutes(1)));
  return {};
}

Result<> get_diff(const Call& call) {
  const DiffRequest request = TRY(parse_diff_query(call.client.query()));
  const Spool patch =
      TRY(with_sandbox(call, [&](Session&, Sandbox& sandbox) { return sandbox.mounts().diff(request); }));
  const char* type = request.lists_only ? "text/plain; charset=utf-8" : "text/x-diff; charset=utf-8";
  return send_spool(call.client, type, as_comments(patch.notes), patch);
}

Result<> refresh_sandbox(const Call& call) {
  const RefreshRequest request = TRY(parse_refresh_request(TRY(call.client.read_body())));
  const RefreshReport report =
      TRY(with_sandbox(call, [&](Session&, Sandbox& sandbox) { return sandbox.mounts().refresh(request); }));
  return call.answer(200, report.describe());
}

Result<> catch_up_sandbox(const Call& call) {
  const auto catch_up = [&](Session& session, Sandbox& sandbox) -> Result<api::CaughtUp> {
    if (!sandbox.spec().workspace.live)
      return fail(ErrorKind::conflict, "the sandbox {} was not made with --live", sandbox.id());
    if (sandbox.mounts().is_sent()) {
      const agent::Activity activity = TRY(sandbox.mounts().count_activity());
      return api::CaughtUp{.activity = activity.anywhere, .git_activity = activity.in_git};
    }
    const bool came_back = TRY(sandbox.catch_up(Occasion::before_command));
    return api::CaughtUp{came_back, session.notes().take()};
  };
  return call.answer(200, TRY(with_sandbox(call, catch_up)));
}

Result<> get_archive(const Call& call) {
  ArchiveQuery asked = TRY(parse_archive_query(call.client.query(), false));
  const Spool tar = TRY(with_sandbox(call, [&](Session& session, Sandbox& sandbox) {
    asked.archive.path = plain_guest_path(session, asked.archive.path);
    return sandbox.mounts().get_archive(asked.archive);
  }));
  return send_spool(call.client, "application/x-tar", asked.has_notes ? as_comments(tar.notes) + "\n" : "",
                    tar);
}

Result<> put_archive(const Call& call) {
  ArchiveQuery asked = TRY(parse_archive_query(call.client.query(), true));
  std::vector<std::string> notes;
  TRY(transfer(call, [&](Session& session, Sandbox& sandbox) -> Result<> {
    asked.archive.path = plain_guest_path(session, asked.archive.path);
    notes = TRY(sandbox.mounts().put_archive(asked.archive, asked.mode,
                                             [&] { return call.client.read_chunk(no_deadline); }));
    return {};
  }));
  return call.answer(200, {{"notes", notes}});
}

}  // namespace mayfly::pool
