#include "sandbox/mounts/mounts.h"

#include <nlohmann/json.hpp>

#include "lib/base/error_kind.h"
#include "lib/base/failpoint.h"
#include "lib/store/formats.h"
#include "sandbox/checkpoint/saved_settings.h"
#include "sandbox/machine/scratch.h"
#include "sandbox/migrations.h"

namespace mayfly {

using namespace workspace;

Mounts::Mounts(const Spec& spec, const Home& home, std::string id)
    : id_(std::move(id)),
      name_(spec.name),
      client_key_(spec.labels.contains(sent_mounts_label) ? spec.labels.at(sent_mounts_label) : ""),
      discards_(spec.workspace.discard),
      disk_size_(spec.limits.disk),
      home_(home),
      waiting_(BlobStore(home, spec.tenant, spec.blob_quota).changes()),
      history_{.lineage = {{id_}}} {}

Result<std::unique_ptr<Mounts>> Mounts::prepare(const Spec& spec, const Home& home, const std::string& id) {
  auto self = std::make_unique<Mounts>(spec, home, id);
  if (spec.sent_disks.empty()) {
    self->workspace_ = TRY(blame("mounts", Workspace::prepare(spec.workspace, home, id)));
  } else {
    self->workspace_ = TRY(Workspace::reopen(spec.workspace, home, id, {}, {}));
    self->sent_ = TRY(BlobStore(home, spec.tenant, spec.blob_quota).assemble(spec.sent_disks));
    for (const SentDisk& disk : spec.sent_disks) self->left_out_.push_back(disk.left_out);
    if (self->may_have_work()) TRY(self->waiting_.check_room());
  }
  self->reads_ = TRY(ReadLog::create(self->disks()));
  return self;
}

Result<std::unique_ptr<Mounts>> Mounts::reopen(const Spec& spec, const Home& home, const std::string& id,
                                               const checkpoint::Checkpoint& origin) {
  auto self = std::make_unique<Mounts>(spec, home, id);
  self->agent_protocol_ = origin.contents.agent_protocol;
  SavedWorkspace saved = TRY(decode_saved_workspace(origin.contents.workspace));
  const bool is_resumed = origin.record.kind == checkpoint::Kind::paused;
  Workspace::Origin from{
      .is_resumed = is_resumed,
      .is_copy = is_resumed ? !origin.record.parent.empty() : !checkpoint::starts_from_setup(spec),
      .syncs_on_a_timer = spec.sync_every.has_value()};
  for (const auto& name : origin.contents.mount_files) {
    Fd file = TRY(open_at(origin.folder(), name, O_RDONLY));
    if (self->sent_.size() < saved.sent.size()) {
      const auto& [guest_path, writable, single_file, sha256, left_out] = saved.sent[self->sent_.size()];
      self->left_out_.push_back(left_out);
      self->sent_.push_back({std::move(file), guest_path, writable, single_file, sha256});
    } else {
      from.disks.push_back(std::move(file));
    }
  }
  // Only a remote client has to look its records up among the ancestors'.
  auto& lineage = (self->history_ = std::move(saved.history)).lineage;
  if (!self->is_sent()) lineage.clear();
  // Version 1 of a checkpoint names no generation, so its copies descend from one that has no records.
  const bool lacks_own = lineage.empty() || !is_resumed;
  if (lineage.empty() && from.is_copy && self->is_sent()) lineage.push_back({std::string(id.size(), '0')});
  if (lacks_own) lineage.push_back({id});
  self->restore_reads_ = [mounts = self.get(), reads = std::move(saved.reads), is_resumed] {
    mounts->reads_->restore(reads, !is_resumed);
  };
  self->workspace_ =
      TRY(blame("mounts", Workspace::reopen(spec.workspace, home, id, std::move(saved), std::move(from))));
  if (self->is_sent() && self->may_have_work() && !is_resumed) TRY(self->waiting_.check_room());
  self->reads_ = TRY(ReadLog::create(self->disks()));
  return self;
}

void Mounts::begin_log(BoundaryLog& log, bool by_reference) {
  log_ = &log;
  for (const MountDisk& disk : sent_)
    log.record(LogEvent::disk_in, {{"path", disk.guest_path}, {"sha256", disk.sha256}});
  workspace_->log_inputs(log, by_reference);
  reads_->open(log, by_reference ? &home_ : nullptr);
  if (restore_reads_) std::exchange(restore_reads_, {})();
}

Result<> Mounts::open(Guest guest, bool is_kept) {
  guest_ = std::move(guest);
  is_kept_ = is_kept;
  if (may_have_work()) reserve_ = TRY(reserve_room(home_, disk_size_));
  return is_sent() ? expect_more_changes() : Result<>();
}

// The entry that the sandbox has already, as after a pause, is no longer its last.
Result<> Mounts::expect_more_changes() {
  auto reopened = waiting_.set_last(id_, false);
  if (reopened || reopened.error().kind != ErrorKind::not_found) return reopened;
  return waiting_.publish(TRY(waiting_.make_draft()), make_header());
}

Failure refuse_as_paused(const std::string& sandbox) {
  return with_hint(fail(ErrorKind::conflict, "the sandbox {} is paused", sandbox),
                   "`mayfly resume` takes it up again");
}

Result<Mounts::Lock> Mounts::lock() {
  Lock held(mutex_);
  if (is_paused_) return refuse_as_paused(id_);
  return held;
}

void Mounts::note_upload(const std::string& guest_path, const std::string& sha256) {
  const std::string path = resolve_text("/", guest_path);
  const auto has_it = [&](const MountDisk& disk) {
    return disk.writable && path_under(path, disk.guest_path);
  };
  if (std::ranges::any_of(disks(), has_it)) history_.uploads.push_back({path, sha256, history_.serial});
}

Result<ChangeStreams> Mounts::take_changes(const StreamRequest& request) {
  ++history_.serial;
  std::erase_if(history_.uploads, [&](const UploadedFile& file) { return file.serial < request.settled; });
  const Deadline deadline = guest_.stream_deadline();
  const auto open_stream = [this, deadline, request](std::size_t disk) {
    const auto for_disk = [&](const auto& lists) { return disk < lists.size() ? lists[disk] : ""; };
    const agent::ChangesRequest all{disk, for_disk(request.known)};
    // An older agent sends everything, and mayfly-writeback drops what was not asked for.
    if (agent_protocol_ < agent::SomeChangesRequest::first_version)
      return guest_.open_request(agent::Kind::changes, agent::encode(all), deadline);
    const agent::SomeChangesRequest some{all, for_disk(request.left_out), request.names_only};
    return guest_.open_request(agent::Kind::some_changes, agent::encode(some), deadline);
  };
  return ChangeStreams{history_, open_stream, guest_.check_disks, deadline};
}

Result<std::vector<std::string>> Mounts::take_names(const StreamRequest& request) {
  const ChangeStreams streams = TRY(take_changes(request));
  std::vector<std::string> names(disks().size());
  std::string chunk(64 * KiB, '\0');
  for (std::size_t disk = 0; disk < names.size(); ++disk) {
    if (!disks()[disk].writable) continue;
    const Fd stream = TRY(streams.open(disk));
    while (names[disk].size() + chunk.size() <= max_names_bytes / names.size()) {
      const std::size_t count = TRY(read_some(stream.get(), chunk, streams.deadline));
      if (count == 0) break;
      names[disk].append(chunk, 0, count);
    }
  }
  return names;
}

ChangesHeader Mounts::make_header() const {
  return {.sandbox = id_,
          .name = name_,
          .client_key = client_key_,
          .discards = discards_,
          .taken_ns = unix_time_ns(),
          .history = history_};
}

Mounts::Synced Mounts::keep_for_client(StreamRequest request) {
  std::copy_n(request.left_out.begin(), std::min(request.left_out.size(), left_out_.size()),
              left_out_.begin());
  request.left_out = left_out_;
  const auto keep = [&]() -> Result<Synced> {
    const ChangeStreams streams = TRY(take_changes(request));
    ChangesHeader header = make_header();
    const WaitingChanges::Draft draft = TRY(waiting_.make_draft());
    bool is_whole = true;
    for (std::size_t disk = 0; disk < sent_.size(); ++disk) {
      if (!sent_[disk].writable && !(is_kept_ && request.includes_read_only)) continue;
      const auto taken = TRY(
          draft.add(disk, TRY(streams.open(disk)).get(), max_change_stream(disk_size_), streams.deadline));
      is_whole &= taken.is_whole;
      log_->record(
          LogEvent::changes_out,
          {{"path", sent_[disk].guest_path}, {"size", taken.tally.size}, {"sha256", taken.tally.digest()}});
    }
    TRY(log_->status());
    if (const auto held = streams.check_disks(); !held) header.doubt = held.error().message;
    Synced synced{{{Writeback::waiting, ChangesPlace::on_server}}};
    if (!header.doubt.empty()) synced.report.outcome = Writeback::lost;
    if (!is_whole) {
      synced.report.add({{Writeback::lost},
                         {"the guest did not send all of its changes"},
                         header.doubt.empty() ? Obstacle::lasting : Obstacle::none});
      // Earlier streams may not have been fetched yet, and are worth more than these.
      if (waiting_.find(id_).value_or(ChangesHeader()).has_streams) return synced;
    }
    header.has_streams = true;
    TRY(waiting_.publish(draft, header));
    synced.waiting = std::move(header);
    return synced;
  };
  auto synced = keep();
  if (synced) return *std::move(synced);
  WritebackReport report =
      WritebackReport::of_failure("cannot take the changes out of the guest", synced.error());
  if (waiting_.find(id_).value_or(ChangesHeader()).has_streams) report.place = ChangesPlace::on_server;
  return {report};
}

// Names are not stored, since they must not take the place of changes that wait.
Result<Mounts::Synced> Mounts::list_for_client(const StreamRequest& request) {
  if (!is_sent())
    return with_field(fail(ErrorKind::invalid, "the sandbox {} has no sent disks", id_), "names_only");
  // A guest that gives no names is asked for its changes next, and that reports the failure.
  Synced synced{.names = take_names(request).value_or(std::vector<std::string>())};
  for (std::size_t disk = 0; disk < synced.names.size(); ++disk) {
    const std::string& names = synced.names[disk];
    if (!names.empty())
      log_->record(LogEvent::changes_out,
                   {{"path", sent_[disk].guest_path}, {"size", names.size()}, {"sha256", sha256(names)}});
  }
  TRY(log_->status());
  return synced;
}

Result<Mounts::Synced> Mounts::sync(const StreamRequest& request, bool are_tasks_stopped, bool merges) {
  const Lock held = TRY(lock());
  if (request.names_only) return list_for_client(request);
  if (!is_sent()) {
    WritebackReport report = TRY(workspace_->write_back(*this, *log_, {.merges = merges}));
    report.tell_of_deferred();
    if (report.obstacle != Obstacle::none && !are_tasks_stopped) report.notes.emplace_back(still_in_sandbox);
    return Synced{std::move(report)};
  }
  if (merges) TRY(check_they_are_here());
  Synced synced = keep_for_client(request);
  settled_ = synced.report;
  is_settled_ = are_tasks_stopped && synced.waiting && synced.report.obstacle == Obstacle::none;
  if (!may_have_work() && synced.report.outcome == Writeback::waiting)
    synced.report = {{.place = discards_ ? ChangesPlace::discarded : ChangesPlace::none}};
  return synced;
}

WritebackReport Mounts::secure(bool is_last_chance) {
  const Lock held(mutex_);
  if (is_paused_) return {settled_};
  if (!may_have_work()) {
    if (is_sent()) waiting_.drop(id_);
    settled_ = {.place = std::ranges::any_of(disks(), &MountDisk::writable) ? ChangesPlace::discarded
                                                                            : ChangesPlace::none};
    return {settled_};
  }
  if (is_settled_ && (!is_sent() || waiting_.set_last(id_, true))) return {settled_};
  const auto deliver = [&]() -> Result<WritebackReport> {
    if (!is_sent())
      return workspace_->write_back(*this, *log_, {.is_asked = false, .is_last_chance = is_last_chance});
    const Synced synced = keep_for_client({});
    if (synced.waiting) TRY(failpoint(owner_step).and_then([&] { return waiting_.set_last(id_, true); }));
    return synced.report;
  };
  auto report = deliver();
  if (!report) report = WritebackReport::of_failure("cannot secure the changes", report.error());
  settled_ = *report;
  is_settled_ = report->obstacle == Obstacle::none && (!is_sent() || report->outcome == Writeback::waiting);
  return *std::move(report);
}

void Mounts::go_on() {
  const Lock held(mutex_);
  note_activity();
  // If it stayed the last, a later crash would pass for a clean end.
  if (is_sent() && !expect_more_changes()) waiting_.drop(id_);
}

std::vector<std::string> Mounts::name_left_behind() {
  const Lock held(mutex_);
  return is_paused_ ? std::vector<std::string>() : workspace_->name_left_behind(*log_);
}

WritebackReport Mounts::abandon() {
  const Lock held(mutex_);
  if (is_sent()) waiting_.drop(id_);
  if (!may_have_work() || (is_settled_ && !is_sent())) return secure();
  return {{Writeback::lost, ChangesPlace::discarded},
          {"the sandbox was abandoned, with any changes that had not come back"}};
}

Result<std::string> Mounts::save() {
  SavedWorkspace saved;
  TRY(workspace_->save(saved));
  for (const MountDisk& disk : sent_)
    saved.sent.push_back(
        {disk.guest_path, disk.writable, disk.single_file, disk.sha256, left_out_[saved.sent.size()]});
  saved.history = history_;
  saved.reads = reads_->save();
  // A sandbox that is resumed does not log these again.
  TRY(log_->status());
  if (is_sent()) ++history_.lineage.back().saves;
  return stored::encode(stored::saved_workspace, saved);
}

}  // namespace mayfly
