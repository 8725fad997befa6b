// The part of Sandbox that shows its changes, refreshes its mounts, and moves folders in and out. For
// disks that a remote client has sent, it only carries that client's bytes.

#include <sys/socket.h>

#include <nlohmann/json.hpp>

#include "base/error_kind.h"
#include "base/files.h"
#include "base/unix_socket.h"
#include "sandbox/sandbox.h"

namespace mayfly {

using agent::Kind;

Result<> Sandbox::check_mounts_are_here() const {
  if (!workspace_->is_sent()) return {};
  return fail(ErrorKind::conflict, "the mounts of {} are on the machine that sent them, so ask its CLI", id_);
}

// A refresh needs to know the read-only mounts too.
WritebackReport Sandbox::keep_changes_for_client(const std::vector<std::string>& known) {
  const auto kept = [&]() -> Result<> {
    const auto& disks = workspace_->disks();
    for (std::size_t disk = 0; disk < disks.size(); ++disk) {
      if (!disks[disk].writable && !is_kept_) continue;
      const Fd stream = TRY(open_changes(disk, disk < known.size() ? known[disk] : ""));
      const ByteTally tally = TRY(depot().keep_changes(
          id_, disk, stream.get(), max_change_stream(spec_.limits.disk), stream_deadline()));
      log_->record("changes_out",
                   {{"path", disks[disk].guest_path}, {"size", tally.size}, {"sha256", tally.digest()}});
    }
    TRY(log_->status());
    return check_disks();
  }();
  if (kept) return {};
  depot().drop_changes(id_);
  return {Writeback::lost, {"cannot take the changes out of the guest: " + kept.error().message}};
}

Result<std::string> Sandbox::update_sent_disk(std::size_t disk, const NextBytes& next) {
  const auto& disks = workspace_->disks();
  if (!workspace_->is_sent() || disk >= disks.size())
    return fail(ErrorKind::not_found, "the sandbox {} has no sent disk {}", id_, disk);
  TRY(log_->status());
  ByteTally tally;
  auto in_the_way = send_update({.mount = disk, .in_place = disks[disk].single_file},
                                [&](const TakeBytes& take) -> Result<> {
                                  for (std::string bytes; !(bytes = TRY(next())).empty();) {
                                    tally.add(bytes);
                                    TRY(take(bytes));
                                  }
                                  return {};
                                });
  log_->record("update_in",
               {{"path", disks[disk].guest_path}, {"size", tally.size}, {"sha256", tally.digest()}});
  return in_the_way;
}

Result<Spool> Sandbox::diff(const DiffRequest& request) {
  TRY(check_mounts_are_here());
  const std::lock_guard lock(sync_mutex_);
  TRY(check_disks());
  return workspace_->diff(request, change_streams(), stream_deadline(), *log_);
}

// Returns a path at which the guest did not have what the update expects, or else nothing.
Result<std::string> Sandbox::send_update(const agent::UpdateTarget& target,
                                         const std::function<Result<>(const TakeBytes&)>& read) {
  const Deadline deadline = stream_deadline();
  const Fd channel = TRY(open_request(Kind::update, agent::encode(target), deadline));
  Result<> sent;
  const auto all_read =
      read([&](std::string_view bytes) { return sent = send_all(channel.get(), bytes, {}, deadline); });
  // If sending failed, the agent has hung up, and its answer is still read because it says why.
  if (sent) TRY(all_read);
  ::shutdown(channel.get(), SHUT_WR);
  const agent::Frame answer = TRY(agent::FrameReader().read(channel.get(), deadline));
  if (answer.kind == Kind::entry && !answer.payload.empty()) return answer.payload;
  if (answer.kind != Kind::done) return agent::unexpected(answer);
  TRY(sent);
  return "";
}

Result<RefreshReport> Sandbox::refresh(const RefreshRequest& request) {
  TRY(check_mounts_are_here());
  if (!is_kept_)
    return fail(ErrorKind::conflict, "the sandbox {} runs one command, so it cannot be refreshed", id_);
  const std::lock_guard lock(sync_mutex_);
  TRY(check_disks());
  const auto send = [this](std::size_t disk, const Spool& update) {
    return send_update({.mount = disk, .in_place = workspace_->disks()[disk].single_file},
                       std::bind_front(&Spool::read, &update));
  };
  return workspace_->refresh(
      request, change_streams(), send, [this] { return stream_deadline(); }, *log_);
}

Result<Spool> Sandbox::get_archive(ArchiveRequest request) {
  TRY(log_->status());
  const Deadline deadline = stream_deadline();
  const Fd stream = TRY(open_request(Kind::get_tree, request.path, deadline));
  const agent::Frame answer = TRY(agent::FrameReader().read(stream.get(), deadline));
  if (answer.kind != Kind::done) return agent::unexpected(answer);
  if (!answer.payload.empty()) request.path = parent_path(request.path);
  Spool tar = TRY(workspace_->make_archive(request, stream.get(), deadline, *log_));
  TRY(check_disks());
  return tar;
}

Result<std::vector<std::string>> Sandbox::put_archive(const ArchiveRequest& request, std::uint32_t mode,
                                                      const NextBytes& next) {
  Upload upload = TRY(workspace_->take_archive(request, next, *log_));
  // No write-back may see it halfway.
  const std::lock_guard lock(sync_mutex_);
  const std::string in_the_way =
      TRY(send_update({.folder = request.path, .mode = mode}, std::bind_front(&Spool::read, &upload.update)));
  if (!in_the_way.empty()) {
    return with_field(fail(ErrorKind::conflict, "{:.200} is a folder on only one side", in_the_way), "path");
  }
  for (const auto& [path, sha256] : upload.files) workspace_->note_upload(path, sha256);
  return std::move(upload.update.notes);
}

}  // namespace mayfly
