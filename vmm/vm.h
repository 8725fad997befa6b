// One virtual machine, from boot or from a snapshot. Only the main thread uses it.
#pragma once

#include "vmm/load_request.h"
#include "vmm/prefetch.h"
#include "vmm/vm_state.h"

namespace mayfly::vmm {

struct SnapshotOutput {
  snapshot::OutputFile state;
  snapshot::OutputFile memory;
  std::optional<snapshot::OutputFile> changes;
  bool is_diff = false;
};

class Vm {
 public:
  // Both build the VM without starting a thread, so a failure leaves nothing behind.
  // They take the devices' backings, and leave the vsock's file to the caller.
  static Result<std::unique_ptr<Vm>> boot(const VmConfig& config, Backings& backings);
  static Result<std::unique_ptr<Vm>> restore(const VmState& state, snapshot::Mapping ram, Backings& backings,
                                             const LoadRequest& request);

  void prefetch(std::span<const PageRange> ranges) const { vmm::prefetch(ranges, ram_.bytes(), vcpus_[0]); }

  // Starts the threads and narrows their filters, leaving the VM paused.
  // From here on the VM must last as long as the process, even if this fails.
  Result<> start(EndingSlot& ending, bool use_seccomp);

  void pause();
  void resume();
  bool is_paused() const { return threads_->is_paused(); }

  // Starts the log of written pages if need be, and counts these as written too.
  Result<> track_dirty_pages(std::span<const Range> also = {});
  std::span<const char> ram() const { return ram_.bytes(); }

  // While paused. Only a save that succeeds empties the logs of written pages.
  Result<> save(const VmConfig& config, SnapshotOutput output);

  Board& board() { return *board_; }

  // Members of a JSON object.
  std::string metrics();

 private:
  devices::GuestMemory memory() { return devices::GuestMemory(ram_.bytes(), &written_); }
  std::span<char> stamp() const;
  Result<VmState> capture(const VmConfig& config);

  snapshot::Mapping ram_;
  devices::WrittenPages written_;  // since the last snapshot, or else since the start
  Kvm kvm_;
  std::vector<Vcpu> vcpus_;
  std::unique_ptr<Board> board_;
  std::optional<Threads> threads_;
};

}  // namespace mayfly::vmm
