// The part of Sandbox that shows its changes, refreshes its mounts, and moves folders in and out.

#include "base/error_kind.h"
#include "base/files.h"
#include "base/unix_socket.h"
#include "sandbox/sandbox.h"

namespace mayfly {

using agent::Kind;

Result<Spool> Sandbox::diff(const DiffRequest& request) {
  const std::lock_guard lock(sync_mutex_);
  TRY(check_disks());
  return workspace_->diff(request, change_streams(), stream_deadline(), *log_);
}

// Returns a path at which the guest did not have what the update expects, or else nothing.
Result<std::string> Sandbox::send_update(const agent::UpdateTarget& target, const Spool& update) {
  const Deadline deadline = stream_deadline();
  const Fd channel = TRY(open_request(Kind::update, agent::encode(target), deadline));
  const auto sent =
      update.read([&](std::string_view bytes) { return send_all(channel.get(), bytes, {}, deadline); });
  // Any other failure leaves the agent waiting for the rest. After a hang-up, its answer says why.
  if (!sent && sent.error().errnum != EPIPE && sent.error().errnum != ECONNRESET)
    return Failure(sent.error());
  const agent::Frame answer = TRY(agent::FrameReader().read(channel.get(), deadline));
  if (answer.kind == Kind::entry && !answer.payload.empty()) return answer.payload;
  if (answer.kind != Kind::done) return agent::unexpected(answer);
  TRY(sent);
  return "";
}

Result<RefreshReport> Sandbox::refresh(const RefreshRequest& request) {
  if (!is_kept_)
    return fail(ErrorKind::conflict, "the sandbox {} runs one command, so it cannot be refreshed", id_);
  const std::lock_guard lock(sync_mutex_);
  TRY(check_disks());
  const auto send = [this](std::size_t disk, const Spool& update) {
    return send_update({.mount = disk, .in_place = workspace_->disks()[disk].single_file}, update);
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
  const std::string in_the_way = TRY(send_update({.folder = request.path, .mode = mode}, upload.update));
  if (!in_the_way.empty()) {
    return with_field(fail(ErrorKind::conflict, "{:.200} is a folder on only one side", in_the_way), "path");
  }
  for (const auto& [path, sha256] : upload.files) workspace_->note_upload(path, sha256);
  return std::move(upload.update.notes);
}

}  // namespace mayfly
