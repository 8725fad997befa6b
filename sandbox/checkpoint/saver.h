// Saves a running sandbox as a checkpoint.
//
// The tasks are frozen before the VM is saved. So in a copy they stay still until the agent has given the
// guest its own randomness, clock and name.
#pragma once

#include "sandbox/checkpoint/layer_chain.h"
#include "sandbox/checkpoint/request.h"
#include "sandbox/egress/sandbox_network.h"
#include "sandbox/machine/disks.h"
#include "sandbox/mounts/mounts.h"

namespace mayfly {

// One thread at a time.
class Saver {
 public:
  // The sandbox's other parts, which must outlive this.
  struct Parts {
    const Spec& spec;
    Machine& machine;
    Mounts& mounts;
    Disks& disks;
    SandboxNetwork& network;
    BoundaryLog& log;
    Notify notify;
    Home home;
  };
  Saver(Parts parts, rootfs::Image image, checkpoint::LayerChain layers)
      : in_(std::move(parts)),
        image_(std::move(image)),
        layers_(std::move(layers)),
        agent_protocol_(layers_.base() ? layers_.base()->contents.agent_protocol : agent::protocol_version) {}

  // The checkpoint that the VM started from or was last saved to. Null if there is none.
  const std::shared_ptr<const checkpoint::Checkpoint>& base() const { return layers_.base(); }
  // A copy runs the agent that its first ancestor booted with, which may be an earlier release's.
  std::uint64_t agent_protocol() const { return agent_protocol_; }

  // The sandbox goes on, also if this fails. Only after a pause that succeeded does its VM stay still.
  Result<checkpoint::Saved> save(const checkpoint::Store& store, checkpoint::Record wanted,
                                 const checkpoint::ListCommands& list_commands);

 private:
  Result<checkpoint::Saved> write_checkpoint(const checkpoint::Store& store,
                                             const std::shared_ptr<checkpoint::Checkpoint>& draft,
                                             const checkpoint::ListCommands& list_commands);
  Result<checkpoint::Keys> capture(checkpoint::Checkpoint& draft,
                                   const checkpoint::ListCommands& list_commands);
  Result<> go_on();

  const Parts in_;
  const rootfs::Image image_;
  checkpoint::LayerChain layers_;
  const std::uint64_t agent_protocol_;
};

}  // namespace mayfly
