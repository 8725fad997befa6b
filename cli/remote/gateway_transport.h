// The transport of a workspace whose guest is behind a gateway.
#pragma once

#include "cli/remote/client.h"
#include "sandbox/mounts/waiting_changes.h"
#include "workspace/workspace.h"

namespace mayfly::cli {

class GatewayTransport final : public workspace::Transport {
 public:
  struct Setup {
    const PoolClient& pool;
    const WaitLimit& limit;
    const Home& home;
    std::string sandbox;
    const std::vector<MountDisk>& disks;
    std::uint64_t disk_size = 0;
  };
  // `stored` describes the changes that wait on the server, if those are to be used. Otherwise the guest is
  // asked.
  GatewayTransport(Setup setup, std::optional<ChangesHeader> stored, bool stops_tasks = false)
      : in_(std::move(setup)), header_(std::move(stored)), asks_guest_(!header_), stops_tasks_(stops_tasks) {}

  Result<workspace::ChangeStreams> take_changes(const workspace::StreamRequest& request) override;
  Result<agent::Activity> count_activity() override;
  Result<Words> take_names(const workspace::StreamRequest& request) override;
  Result<workspace::UpdateReceipt> send_update(std::size_t disk, const std::string& id,
                                               const Spool& update) override;

  // Of the last changes that were taken.
  const std::optional<ChangesHeader>& header() const { return header_; }
  // Whether the server has answered that the guest's changes cannot be had.
  bool has_guest_failed() const { return has_guest_failed_; }

 private:
  Result<Json> sync(const workspace::StreamRequest& request) const;
  Result<ChangesHeader> ask_guest(const workspace::StreamRequest& request);
  Result<Spool> download(std::size_t disk) const;

  const Setup in_;
  std::optional<ChangesHeader> header_;
  const bool asks_guest_;
  const bool stops_tasks_;
  bool has_guest_failed_ = false;
};

}  // namespace mayfly::cli
