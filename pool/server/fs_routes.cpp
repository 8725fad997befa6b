// Inspecting, listing, moving, removing and watching a sandbox's files, and making folders.
#include <sys/stat.h>

#include "pool/server/answer.h"
#include "sandbox/session/guest_files.h"

namespace mayfly::pool {
namespace {

using agent::FileAction;

api::FileInfo describe(const agent::FileEntry& entry) {
  const std::uint32_t mode = entry.mode;
  return {.path = entry.path,
          .type = S_ISREG(mode)   ? "file"
                  : S_ISDIR(mode) ? "folder"
                  : S_ISLNK(mode) ? "symlink"
                                  : "other",
          .mode = fmt::format("{:o}", mode & 07777),
          .size = entry.size,
          .modified_ms = entry.modified_ms,
          .owner = entry.owner,
          .group = entry.group,
          .target = S_ISLNK(mode) ? std::optional(entry.target) : std::nullopt};
}

Result<FileListing> ask_guest(const Call& call, agent::FileRequest request) {
  const auto session = TRY(call.pool.find(call.id));
  const auto sandbox = TRY(session->use());
  request.path = guest_path(session->info(), request.path);
  if (!request.target.empty()) request.target = guest_path(session->info(), request.target);
  auto listing = request_files(*sandbox, request);
  return listing ? std::move(listing) : judge_file_failure(listing.error(), *sandbox);
}

Result<agent::FileRequest> from_query(const Call& call, FileAction action) {
  return parse_fs_query(action, call.client.query());
}

Result<agent::FileRequest> from_body(const Call& call, FileAction action) {
  return parse_fs_request(action, TRY(call.client.read_body()));
}

Result<> answer_entry(const Call& call, int status, const agent::FileRequest& request) {
  return call.answer(status, describe(TRY(ask_guest(call, request)).entries.front()));
}

}  // namespace

Result<> stat_path(const Call& call) {
  return answer_entry(call, 200, TRY(from_query(call, FileAction::stat)));
}

Result<> make_folder(const Call& call) {
  return answer_entry(call, 201, TRY(from_body(call, FileAction::make_folder)));
}

Result<> move_path(const Call& call) {
  return answer_entry(call, 200, TRY(from_body(call, FileAction::move)));
}

Result<> remove_path(const Call& call) {
  TRY(ask_guest(call, TRY(from_body(call, FileAction::remove))));
  return call.answer_empty();
}

Result<> list_folder(const Call& call) {
  const FileListing listing = TRY(ask_guest(call, TRY(from_query(call, FileAction::list))));
  api::FileList list{.truncated = listing.truncated};
  for (const agent::FileEntry& entry : listing.entries) list.entries.push_back(describe(entry));
  return call.answer(200, list);
}

Result<> watch_folder(const Call& call) {
  constexpr std::array names{"create", "write", "remove", "rename", "chmod", "overflow"};
  Connection& client = call.client;
  agent::FileRequest request = TRY(from_query(call, FileAction::watch));
  const auto session = TRY(call.pool.find(call.id));
  request.path = guest_path(session->info(), request.path);
  {
    const Quota::Room room = TRY(session->readers().take());
    const auto sandbox = TRY(session->use());
    const auto channel = TRY(sandbox->ask_agent(agent::Kind::watch, agent::encode(request)));
    const Fd ending = TRY(make_event());
    const auto end = [&] {
      signal_event(ending.get());
      channel->close();
    };
    const std::stop_callback on_stop(session->stop_token(), end);
    const std::stop_callback on_expiry(sandbox->expiry(), end);
    const HangUpWatch watch(client, TRY(make_event()), end);
    const auto send = [&](const api::WatchEvent& event) {
      add_event(client, event);
      return client.flush({no_deadline, ending.get()});
    };
    const auto read = read_watch(
        *sandbox, request, *channel, [&] { return send({"start"}); },
        [&](const agent::FileEvent& event) {
          return send({names.at(static_cast<std::size_t>(event.change)), event.path});
        });
    if (!read) return judge_file_failure(read.error(), *sandbox);
  }
  add_event(client, api::WatchEvent{"end"});
  client.end_stream(Clock::now());
  return {};
}

}  // namespace mayfly::pool
