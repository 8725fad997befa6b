// The sandbox's user and network namespace. It holds a tap and no uplink, no process stays in it,
// and it ends with the last of these descriptors.
#pragma once

#include <vector>

#include "lib/base/fd.h"
#include "proxy/policy.h"

namespace mayfly::proxy {

// Every descriptor is non-blocking.
struct Network {
  // The caller must have one thread, and stays in its own namespaces.
  static Result<Network> create(const Policy& policy);

  // Enters the namespace of a running proxy's tap, adds the policy's routes there, and returns listeners for
  // the ports that have none. The caller must have one thread.
  static Result<std::vector<Fd>> extend(int tap, const Policy& policy);

  Fd tap;
  std::vector<Fd> listeners;  // TCP, one for each of the policy's ports
  Fd name_server;             // UDP
  Fd watcher;                 // gets the start of each IPv4 packet from the guest, but of TCP only SYNs
  Fd refuser;                 // sends whole IPv4 packets
};

}  // namespace mayfly::proxy
