// One jailed VMM process, and the ways to reach it: its API, its guest's agent and its cgroup.
//
// Its jail holds nothing but /dev/kvm. Every file goes in as a descriptor, and its two sockets have
// no name in any folder, so nothing else on the host can reach them and a crash leaves none behind.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/http_client.h"
#include "base/process.h"
#include "sandbox/console.h"
#include "sandbox/host.h"
#include "sandbox/leftovers.h"

namespace mayfly {

// What the host's cgroup holds the VMM to.
struct HostLimits {
  double cpus = 1;
  std::uint64_t memory = 0;
};

struct HostUsage {
  std::optional<std::uint64_t> cpu_ms;
  std::optional<std::uint64_t> peak_memory;
  bool throttled = false;
};

// A listening socket that can be reached only through `handle`.
struct HiddenSocket {
  static Result<HiddenSocket> create(const Home& home, const LiveId& owner);
  Result<Fd> connect() const;

  Fd listener;
  Fd handle;
};

class Machine {
 public:
  // Returns once the jailer is started. Calls wait for the VMM.
  static Result<std::unique_ptr<Machine>> launch(const Host& host, LiveId id, const HostLimits& limits);

  // Kills the VM, and waits until its jail and cgroup are gone.
  ~Machine();

  // The same without the wait. Any thread may call it; whatever waits on the VM then fails.
  void kill();

  const std::string& id() const { return id_.id; }
  bool has_cgroup() const { return !cgroup_.empty(); }

  // Becomes readable when the VM has ended.
  int exit_event() const { return jailer_.exit_event(); }

  Result<> call(const HttpCall& call, Duration patience = std::chrono::seconds(60));

  Result<> fill_drive(const std::string& id, int file);

  // Once the VMM has answered a call.
  Result<pid_t> vmm_pid(const Home& home) const;

  // The vsock device's listener, to be passed to the VMM once.
  Fd take_vsock_listener() { return std::move(vsock_.listener); }
  Result<> wait_for_agent();
  Result<Fd> connect_to_agent(Deadline deadline);

  Result<> set_limits(const HostLimits& limits);
  HostUsage usage() const;

  // If the VM has ended, an error that says how, with the console's last lines; otherwise `symptom`.
  // Its code is ENOEXEC if the jailer could not start the VMM.
  Failure explain(const Error& symptom);

 private:
  LiveId id_;
  std::string cgroup_;
  bool limits_cpu_ = false;
  HiddenSocket api_;
  HiddenSocket vsock_;
  Fd complaints_;  // the jailer's and the VMM's stderr, apart from what the guest can write
  std::mutex mutex_;
  std::string complaint_;
  Fd lifeline_;
  std::unique_ptr<Console> console_;
  Process jailer_;
};

}  // namespace mayfly
