// Ports of a sandbox behind a gateway, published on this machine. Each connection is a tunnel.
#pragma once

#include "cli/remote/client.h"
#include "lib/policy/spec.h"

namespace mayfly::cli {

class PortForwards {
 public:
  // Connections wait until serve() or leave_serving() is called.
  static Result<PortForwards> listen(const PoolClient& pool, std::vector<PortSpec> ports);

  // Takes the ports out of a request to a gateway, and listens on them. For a local pool it does nothing.
  static Result<PortForwards> take_from(Json& body, const PoolClient& pool, const Spec& spec);

  const std::vector<PortSpec>& ports() const { return ports_; }

  // For as long as this process lives.
  void serve(const std::string& sandbox);

  // In a process of its own, for as long as the sandbox lives. Call it while this process has one thread.
  Result<> leave_serving(const std::string& sandbox);

 private:
  PoolClient pool_;
  std::vector<PortSpec> ports_;
  std::vector<Fd> listeners_;
};

// Forks, and returns true in the child, which has neither a terminal nor the caller's streams.
Result<bool> continue_in_background(std::string_view purpose);

}  // namespace mayfly::cli
