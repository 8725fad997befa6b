// The one way to start a sandbox, which the CLI and the pool both take.
#pragma once

#include "sandbox/sandbox.h"

namespace mayfly {

// A spec with its image found and its command completed. Making one starts nothing and needs no KVM.
struct SandboxPlan {
  // `command` is for a sandbox that runs only that. A kept sandbox has none.
  // A copy's spec must have its saved settings already. Its `origin` is the checkpoint that `from` names,
  // unless one is given.
  static Result<SandboxPlan> make(Spec spec, const std::optional<std::vector<std::string>>& command,
                                  const Home& home, const Install& install,
                                  std::shared_ptr<const checkpoint::Checkpoint> origin = nullptr);

  Spec spec;
  rootfs::Image image;
  std::vector<std::string> command;  // with the image's entrypoint; empty for a kept sandbox
  std::shared_ptr<const checkpoint::Checkpoint> origin;  // null unless it is a copy, or is resumed
};

// VMs that were made ready before anyone asked for them.
class WarmSource {
 public:
  struct Vm {
    ReadyMachine ready;
    std::string image_id;
    std::size_t group = 0;  // the source's own note of where it belongs
  };

  virtual ~WarmSource() = default;

  // Empty if it has none that fits.
  virtual std::optional<Vm> take(const rootfs::Image& image, const Shape& shape) = 0;

  // For a VM that was taken but never claimed, and so has seen nothing of any task.
  virtual void put_back(Vm vm) = 0;
};

struct StartOptions {
  Notify notify;
  Timings& timings;
  WarmSource* warm = nullptr;
  // The caller's last step before the log begins. If it fails, the start fails and leaves no log.
  std::function<Result<>()> before_logging;
  BoundaryLog::Observer observer;
  Quota::Take background;     // what detached commands and inbound connections count against too
  bool warns_of_room = true;  // if the host's disk could not hold all that its sandboxes may write
};

// Its log has begun, so the caller must call finish() on the sandbox even if the claim failed.
struct StartedSandbox {
  std::unique_ptr<Sandbox> sandbox;
  Result<> claimed;
};

// A failure that a setting caused is of a kind other than `internal`, and names that setting as its field.
Result<StartedSandbox> start_sandbox(const Host& host, SandboxPlan plan, const StartOptions& options);

}  // namespace mayfly
