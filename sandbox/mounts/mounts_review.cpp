// The part of Mounts that shows changes, refreshes the guest, and moves folders in and out.
#include <sys/socket.h>

#include <nlohmann/json.hpp>

#include "lib/base/error_kind.h"
#include "lib/base/failpoint.h"
#include "lib/base/files.h"
#include "lib/base/unix_socket.h"
#include "sandbox/mounts/mounts.h"
#include "sandbox/mounts/update_files.h"
#include "workspace/paths.h"

namespace mayfly {

using agent::Kind;
using workspace::UpdateReceipt;

Result<> Mounts::check_they_are_here() const {
  if (!is_sent()) return {};
  return fail(ErrorKind::conflict, "the mounts of {} are on the machine that sent them, so ask its CLI", id_);
}

Result<Spool> Mounts::diff(const DiffRequest& request) {
  TRY(check_they_are_here());
  const Lock held = TRY(lock());
  TRY(guest_.check_disks());
  return workspace_->diff(request, *this, *log_);
}

Result<RefreshReport> Mounts::refresh(const RefreshRequest& request) {
  TRY(check_they_are_here());
  if (!is_kept_)
    return fail(ErrorKind::conflict, "the sandbox {} runs one command, so it cannot be refreshed", id_);
  const Lock held = TRY(lock());
  TRY(guest_.check_disks());
  return workspace_->refresh(request, *this, *log_);
}

Result<agent::Activity> Mounts::count_activity() {
  const Lock held = TRY(lock());
  const Deadline deadline = after(std::chrono::minutes(2));
  const Fd channel = TRY(guest_.open_request(Kind::count_activity, {}, deadline));
  const agent::Frame answer = TRY(agent::FrameReader().read(channel.get(), deadline));
  if (answer.kind != Kind::entry) return agent::unexpected(answer);
  return agent::decode<agent::Activity>(answer.payload);
}

Result<RoundReport> Mounts::catch_up(Occasion occasion) {
  if (is_sent() || disks().empty()) return RoundReport();
  const Lock held = TRY(lock());
  TRY(log_->status());
  return workspace_->catch_up(*this, *log_, occasion, rounds_);
}

// Returns a path at which the guest did not have what the update expects, or else nothing.
Result<std::string> Mounts::update_folder(const agent::UpdateTarget& target, const ReadUpdate& read) const {
  const Deadline deadline = guest_.stream_deadline();
  const Fd channel = TRY(guest_.open_request(Kind::update, agent::encode(target), deadline));
  Result<> sent;
  UpdateFiles files;
  const std::string& folder = target.mount ? disks()[*target.mount].guest_path : target.folder;
  const auto all_read = read([&](std::string_view bytes) -> Result<> {
    std::vector<std::string> paths = TRY(files.feed(bytes));
    for (std::string& path : paths)
      path = target.in_place ? folder : workspace::resolve_text("/", fmt::format("{}/{}", folder, path));
    reads_->record_unseen(std::move(paths));
    return sent = send_all(channel.get(), bytes, {}, deadline);
  });
  // If sending failed, the agent has hung up, and its answer is still read because it says why.
  ::shutdown(channel.get(), SHUT_WR);
  const auto answer = agent::FrameReader().read(channel.get(), deadline);
  // The agent may have had all of the update, though its sender broke off.
  if (answer && answer->kind == Kind::done) return "";
  if (sent) TRY(all_read);
  if (!answer) return Failure(answer.error());
  if (answer->kind == Kind::entry && !answer->payload.empty()) return answer->payload;
  return agent::unexpected(*answer);
}

Result<UpdateReceipt> Mounts::update_disk(std::size_t disk, const std::string& id, const ReadUpdate& read) {
  note_activity();
  std::string in_the_way = TRY(update_folder({.mount = disk, .in_place = disks()[disk].single_file}, read));
  ++history_.serial;
  if (in_the_way.empty()) history_.updates[disk] = id;
  (void)failpoint(owner_step);
  return UpdateReceipt{std::move(in_the_way), {history_.lineage, history_.serial, {}, history_.updates}};
}

Result<UpdateReceipt> Mounts::send_update(std::size_t disk, const std::string& id, const Spool& update) {
  return update_disk(disk, id, std::bind_front(&Spool::read, &update));
}

Result<UpdateReceipt> Mounts::update_sent_disk(std::size_t disk, const std::string& id,
                                               const NextBytes& next) {
  if (disk >= sent_.size())
    return fail(ErrorKind::not_found, "the sandbox {} has no sent disk {}", id_, disk);
  const Lock held = TRY(lock());
  TRY(log_->status());
  ByteTally tally;
  auto receipt = update_disk(disk, id, [&](const TakeBytes& take) -> Result<> {
    for (std::string bytes; !(bytes = TRY(next())).empty();) {
      tally.add(bytes);
      TRY(take(bytes));
    }
    return {};
  });
  log_->record(LogEvent::update_in,
               {{"path", sent_[disk].guest_path}, {"size", tally.size}, {"sha256", tally.digest()}});
  return receipt;
}

Result<Spool> Mounts::get_archive(ArchiveRequest request) {
  TRY(log_->status());
  const Deadline deadline = guest_.stream_deadline();
  const Fd stream = TRY(guest_.open_request(Kind::get_tree, request.path, deadline));
  const agent::Frame answer = TRY(agent::FrameReader().read(stream.get(), deadline));
  if (answer.kind != Kind::done) return agent::unexpected(answer);
  if (!answer.payload.empty()) request.path = parent_path(request.path);
  Spool tar = TRY(workspace_->make_archive(request, stream.get(), deadline, *log_));
  reads_->record();
  TRY(guest_.check_disks());
  return tar;
}

Result<std::vector<std::string>> Mounts::put_archive(const ArchiveRequest& request, std::uint32_t mode,
                                                     const NextBytes& next) {
  Upload upload = TRY(workspace_->take_archive(request, next, *log_));
  // No write-back may see it halfway.
  const Lock held = TRY(lock());
  note_activity();
  const std::string in_the_way = TRY(
      update_folder({.folder = request.path, .mode = mode}, std::bind_front(&Spool::read, &upload.update)));
  if (!in_the_way.empty()) {
    return with_field(fail(ErrorKind::conflict, "{:.200} is a folder on only one side", in_the_way), "path");
  }
  for (const auto& [path, sha256] : upload.files) note_upload(path, sha256);
  return std::move(upload.update.notes);
}

}  // namespace mayfly
