// Ports of the guest that are published on the host, and the connections to them.
//
// A connection goes over vsock to the agent, which connects to the guest's loopback. So it needs no network
// in the guest, and gives the guest no way to open a connection of its own.
#pragma once

#include <condition_variable>
#include <list>
#include <thread>

#include "lib/log/boundary_log.h"
#include "lib/policy/spec.h"
#include "sandbox/machine/agent_channel.h"
#include "sandbox/quota.h"

namespace mayfly {

// A listening socket, whose port is filled in if it was 0. A failure names the field `ports`.
Result<Fd> listen_on_host(PortSpec& port);

// Any thread may call these.
class Ports {
 public:
  static constexpr std::size_t max_connections = 256;

  using Dial = std::function<Result<std::unique_ptr<AgentChannel>>(std::uint16_t guest_port)>;

  ~Ports() { close(); }

  // Returns the port as it was published. Connections wait until open() has been called.
  Result<PortSpec> publish(PortSpec port);
  Result<> unpublish(std::uint16_t host_port);
  std::vector<PortSpec> list() const;

  // The log must outlive this.
  void open(BoundaryLog& log, Dial dial);
  // Before open().
  void count_against(Quota::Take wider) { connections_.count_against(std::move(wider)); }

  // Carries one connection to its end, and logs it. `on_connected` is called before any byte is carried.
  Result<> carry(int socket, std::uint16_t guest_port, const std::string& peer,
                 const std::function<Result<>()>& on_connected = {});

  // When a published port last had a connection: now, while it has one.
  Clock::time_point last_used() const;

  // Stops listening, gives the open connections a moment to end, and then cuts them.
  void close();
  void cut_connections() { cut_.request_stop(); }

 private:
  struct Listener {
    PortSpec port;
    Fd socket;
    std::jthread thread;
  };

  void start(Listener& listener);
  void accept_clients(const std::stop_token& stop, int socket, std::uint16_t guest_port);
  void serve(Fd client, std::uint16_t guest_port, std::string peer);

  mutable std::mutex mutex_;
  std::condition_variable idle_;
  BoundaryLog* log_ = nullptr;
  Dial dial_;
  std::size_t threads_ = 0;  // of connections
  Clock::time_point last_closed_;
  std::stop_source cut_;
  Quota connections_{max_connections, "connections to the sandbox's ports"};
  std::list<Listener> listeners_;
};

}  // namespace mayfly
