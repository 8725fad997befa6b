// Makes a sandbox's deadline hold while its owner is stopped, as by Ctrl-Z, SIGSTOP or a debugger.
//
// The agent is told the deadline, and kills the tasks then. Since a guest may ignore that, the jailer stops
// the whole VM a moment later. It does not kill the VM, so the owner can still write the changes back when
// it goes on. An owner that is running keeps putting that stop off, and ends the sandbox by itself.
#pragma once

#include <condition_variable>
#include <thread>

#include "sandbox/machine/machine.h"

namespace mayfly {

class Watchdog {
 public:
  // `agent` is the connection on which the VM was claimed. The machine must outlive the watchdog.
  Watchdog(Machine& machine, Fd agent);

  // Any thread may call it, and again to move the deadline unless that has passed.
  Result<> set_deadline(Deadline deadline);

  // Its stop is requested when the deadline passes.
  std::stop_token expiry() const { return expiry_.get_token(); }

 private:
  void show_signs_of_life(const std::stop_token& stop);

  Machine& machine_;
  const Fd agent_;
  std::mutex mutex_;
  std::condition_variable_any moved_;
  Deadline deadline_ = no_deadline;
  std::stop_source expiry_;
  std::jthread thread_;
};

}  // namespace mayfly
