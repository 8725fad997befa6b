// Runs the rounds of live mounts that this machine has sent to a gateway. A local pool runs its own, but a
// server cannot reach the source. So these mounts are live while a command of this machine's runs.
#pragma once

#include <mutex>
#include <thread>

#include "cli/remote/relay.h"
#include "cli/remote/sandbox_client.h"
#include "lib/base/terminal.h"

namespace mayfly::cli {

class LiveMounts {
 public:
  // Called from another thread too.
  using TakeNote = std::function<void(const std::string& line)>;

  // Null unless the sandbox is live, and has its mounts from this state folder.
  static Result<std::unique_ptr<LiveMounts>> open(const PoolClient& named, const std::string& sandbox,
                                                  TakeNote take_note = tell_user);
  LiveMounts(std::unique_ptr<SandboxClient> sandbox, TakeNote take_note)
      : sandbox_(std::move(sandbox)), take_note_(std::move(take_note)) {}

  // One round. Returns false if some of the guest's changes could not come back.
  Result<bool> catch_up(Occasion occasion);
  // Starts the timer's rounds.
  void follow();
  void stop_following() { timer_ = {}; }
  // Leaves a process behind that runs the timer's rounds for as long as this detached command runs.
  Result<> leave_following(const PoolClient& pool, const std::string& sandbox, const std::string& command);

 private:
  std::mutex mutex_;
  std::unique_ptr<SandboxClient> sandbox_;
  TakeNote take_note_;
  std::jthread timer_;
};

// Calls `run`, which runs a command in this kept sandbox, with the rounds before, during and after it.
Result<int> with_live_mounts(const PoolClient& pool, const std::string& sandbox, const RelayOptions& options,
                             const std::function<Result<int>()>& run);

}  // namespace mayfly::cli
