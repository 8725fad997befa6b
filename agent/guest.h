// The guest's two phases, and the requests that the host may make in each.
//
// Ready: nothing of any task is here. A template is saved at this point, with only the image mounted. A VM
// that waits in a pool has an empty scratch disk too. Claimed: the guest has one sandbox's clock, identity,
// disks and network.
#pragma once

#include <atomic>

#include "agent/command_table.h"
#include "agent/mounts/activity_watch.h"
#include "agent/protocol.h"
#include "agent/python/contexts.h"
#include "agent/reclaim.h"
#include "agent/root.h"

namespace mayfly::agent {

class Guest {
 public:
  Result<> become_ready();

  // Serves one connection. Many threads may call this at once.
  Result<> serve(int socket);

  // Needs a thread of its own.
  [[noreturn]] void keep_reclaiming();

 private:
  Result<> serve_ready(int socket, const Frame& request);
  Result<> claim(int socket, Claim claim);
  Result<> renew(int socket, const Claim& claim);
  Result<> prewarm(int socket, const Exec& exec) const;
  Result<> serve_claimed(int socket, const Frame& request);
  Result<> run_command(int socket, const Exec& exec);
  Result<User> user_named(const std::string& name) const;
  Result<const Overlay*> overlay_of(std::size_t slot) const;

  Fd tasks_;
  Fd lookups_;  // only if the sandbox has no network
  std::atomic<bool> claimed_ = false;
  bool has_scratch_ = false;
  Reclaimer reclaimer_;
  User user_;
  Root root_;
  std::string certificates_;  // that the claim added to the bundles
  ActivityWatch activity_;
  CommandTable commands_;
  PythonContexts contexts_;
};

}  // namespace mayfly::agent
