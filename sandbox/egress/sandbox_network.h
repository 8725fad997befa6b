// A sandbox's network as its guest has it: the proxy, if any host is allowed, and the roots that the guest
// trusts.
#pragma once

#include <mutex>

#include "agent/protocol.h"
#include "sandbox/checkpoint/saved_settings.h"
#include "sandbox/egress/egress.h"
#include "sandbox/egress/tally.h"
#include "sandbox/machine/machine.h"

namespace mayfly {

// rules(), environment() and record_lookup() may be called from any thread, and the rest from one at a time.
class SandboxNetwork {
 public:
  // `egress` is null if no host is allowed. `trusted_roots` are those that a copy's guest already has.
  SandboxNetwork(Machine& machine, Install install, std::unique_ptr<Egress> egress, EgressSpec rules,
                 std::string trusted_roots)
      : machine_(machine),
        install_(std::move(install)),
        egress_(std::move(egress)),
        rules_(std::move(rules)),
        trusted_roots_(std::move(trusted_roots)) {}

  const Egress* egress() const { return egress_.get(); }
  // The log must outlive this.
  void log_to(BoundaryLog& log);

  // Gives the VM its tap. Returns what its agent must be told, which is nothing if there is no network.
  Result<agent::Network> attach();
  // Sends a request that holds a Network, and then the host's roots if the guest finds that it has none.
  Result<> announce(int channel, agent::Kind kind, std::string_view payload) const;
  // Tells a copy's agent of the network, unless that is as it was when the parent was saved.
  Result<> renew(const agent::Network& network, const checkpoint::Contents& saved) const;

  EgressSpec rules();
  // The host enforces them whatever the guest does. The guest is told only so that its programs can use them.
  Result<> change_rules(const EgressSpec& rules);

  struct Environment {
    std::vector<std::string> placeholders;  // NAME=placeholder, for each secret
    bool has_own_roots = false;
  };
  Environment environment();

  // For a guest with no proxy, whose agent reports its lookups.
  void record_lookup(const agent::Lookup& lookup) { lookups_.record(*log_, lookup.name, lookup.type); }

  // What the guest remembers goes into `contents`. The secrets' values and the CA's key come back from the
  // proxy, which alone has kept them.
  Result<checkpoint::Keys> save(checkpoint::Contents& contents);

  // Stops the proxy.
  Egress::Summary finish();

 private:
  agent::Network offer();

  Machine& machine_;
  const Install install_;
  BoundaryLog* log_ = nullptr;
  GuestLookups lookups_;
  std::mutex mutex_;  // for changes to the next three, and for other threads' reads of them
  std::unique_ptr<Egress> egress_;
  EgressSpec rules_;
  std::string trusted_roots_;
};

}  // namespace mayfly
