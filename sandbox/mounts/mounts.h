// A sandbox's mounts, as its owner has them: taking changes out of the guest, putting updates in, and making
// the changes safe before the VM goes.
//
// For local mounts this is the transport of their workspace. For those that a remote client has sent, the
// workspace is the client's, and the streams wait in the blob store for it.
#pragma once

#include <atomic>
#include <mutex>

#include "agent/mounts/update_stream.h"
#include "agent/protocol.h"
#include "lib/policy/spec.h"
#include "sandbox/checkpoint/store.h"
#include "sandbox/mounts/blob_store.h"
#include "sandbox/mounts/read_log.h"
#include "workspace/workspace.h"

namespace mayfly {

Failure refuse_as_paused(const std::string& sandbox);

// Any thread may call these, once the mounts are open.
class Mounts final : private workspace::Transport {
 public:
  static Result<std::unique_ptr<Mounts>> prepare(const Spec& spec, const Home& home, const std::string& id);
  // For a copy, or a sandbox that is resumed.
  static Result<std::unique_ptr<Mounts>> reopen(const Spec& spec, const Home& home, const std::string& id,
                                                const checkpoint::Checkpoint& origin);
  Mounts(const Spec& spec, const Home& home, std::string id);

  const std::vector<MountDisk>& disks() const { return is_sent() ? sent_ : workspace_->disks(); }
  bool is_sent() const { return !sent_.empty(); }
  // It has no mounts if they were sent.
  const Workspace& workspace() const { return *workspace_; }
  // Whether the guest may come to have changes that somebody wants.
  bool may_have_work() const { return !discards_ && std::ranges::any_of(disks(), &MountDisk::writable); }
  // Logs what has entered, and for a copy what its parent had read. From then on, reads() may be used.
  void begin_log(BoundaryLog& log, bool by_reference);
  ReadLog& reads() { return *reads_; }

  struct Guest {
    std::function<Result<Fd>(agent::Kind kind, std::string_view payload, Deadline deadline)> open_request;
    std::function<Deadline()> stream_deadline;
    std::function<Result<>()> check_disks;
  };
  // Call it once the VM is claimed. `is_kept` is for a sandbox that outlives one command, or is live.
  Result<> open(Guest guest, bool is_kept);

  // While it is held, no other thread moves a file or takes changes. Fails once the sandbox is paused.
  using Lock = std::unique_lock<std::recursive_mutex>;
  Result<Lock> lock();
  // The guest may change from now on, so the changes that were taken from it may be out of date.
  void note_activity() { is_settled_ = false; }
  // The guest was given this content for this path. Hold the lock.
  void note_upload(const std::string& guest_path, const std::string& sha256);

  struct Synced {
    WritebackReport report;
    std::optional<ChangesHeader> waiting;  // of sent mounts, if their streams were stored
    std::vector<std::string> names;        // of sent mounts, if only those were asked for
  };
  // `request` is a remote client's. With `are_tasks_stopped`, an end that follows need not take the changes
  // again.
  Result<Synced> sync(const workspace::StreamRequest& request = {}, bool are_tasks_stopped = false,
                      bool merges = false);
  // Delivers the sandbox's last changes. Its tasks must be stopped or frozen. If the report has no obstacle,
  // the VM may go. If it does not go after all, call go_on().
  WritebackReport secure(bool is_last_chance = false);
  void go_on();
  bool is_settled() const { return is_settled_; }
  void give_up_reserve() { reserve_.reset(); }
  // For the sandbox's end: see workspace/workspace.h.
  std::vector<std::string> name_left_behind();
  // In place of secure().
  WritebackReport abandon();

  // One round of live mounts. It does nothing if they were sent, since their client runs the rounds.
  Result<RoundReport> catch_up(Occasion occasion);
  // For that client.
  Result<agent::Activity> count_activity() override;

  // For a checkpoint. Hold the lock, and pause the VM first.
  Result<std::string> save();
  void mark_paused() { is_paused_ = true; }
  bool is_paused() const { return is_paused_; }

  // These are described in workspace/workspace.h.
  Result<Spool> diff(const DiffRequest& request);
  Result<RefreshReport> refresh(const RefreshRequest& request);
  Result<Spool> get_archive(ArchiveRequest request);
  // `mode` is for the folder, if it is new. Returns lines for stderr.
  Result<std::vector<std::string>> put_archive(const ArchiveRequest& request, std::uint32_t mode,
                                               const NextBytes& next);
  // Applies an update that the client of a sent disk has made.
  Result<workspace::UpdateReceipt> update_sent_disk(std::size_t disk, const std::string& id,
                                                    const NextBytes& next);

 private:
  using ReadUpdate = std::function<Result<>(const TakeBytes&)>;

  Result<> check_they_are_here() const;
  Result<workspace::ChangeStreams> take_changes(const workspace::StreamRequest& request) override;
  Result<std::vector<std::string>> take_names(const workspace::StreamRequest& request) override;
  Result<workspace::UpdateReceipt> send_update(std::size_t disk, const std::string& id,
                                               const Spool& update) override;
  Result<workspace::UpdateReceipt> update_disk(std::size_t disk, const std::string& id,
                                               const ReadUpdate& read);
  Result<std::string> update_folder(const agent::UpdateTarget& target, const ReadUpdate& read) const;
  Synced keep_for_client(workspace::StreamRequest request);
  Result<Synced> list_for_client(const workspace::StreamRequest& request);
  ChangesHeader make_header() const;
  Result<> expect_more_changes();

  const std::string id_;
  const std::string name_;
  const std::string client_key_;
  const bool discards_;
  const std::uint64_t disk_size_;
  const Home home_;
  const WaitingChanges waiting_;
  std::unique_ptr<Workspace> workspace_;
  std::vector<MountDisk> sent_;
  std::unique_ptr<ReadLog> reads_;
  std::function<void()> restore_reads_;  // of a guest that was saved, until the log begins
  Guest guest_;
  std::uint64_t agent_protocol_ = agent::protocol_version;
  BoundaryLog* log_ = nullptr;
  bool is_kept_ = false;
  std::shared_ptr<void> reserve_;

  std::recursive_mutex mutex_;         // for the next four
  std::vector<std::string> left_out_;  // by sent disk: the last list that its client gave
  RoundMemory rounds_;
  workspace::GuestHistory history_;
  Delivery settled_;  // of the last changes that were taken with the tasks stopped
  std::atomic<bool> is_settled_ = false;
  std::atomic<bool> is_paused_ = false;
};

}  // namespace mayfly
