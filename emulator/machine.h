// The QEMU process that is the emulated host: booting it, saving it and resuming it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "emulator/connection.h"
#include "emulator/emulator.h"
#include "emulator/launch_request.h"
#include "lib/base/locations.h"
#include "lib/base/process.h"

namespace mayfly::emulator {

inline constexpr const char* qemu_name = "qemu-system-x86_64";
inline constexpr const char* own_program = "mayfly-emulator";
inline constexpr Duration boot_timeout = std::chrono::minutes(5);

// Owns QEMU, which also dies with the thread that started it.
class Machine {
 public:
  struct Setup {
    const Install& install;
    const Job& job;  // only for its CPUs, memory and network
    const std::vector<Mount>& mounts;
    int saved_state = -1;  // resume from this file instead of booting
    int monitor = -1;      // a socket on which to speak QMP
  };

  static Result<Machine> start(const Setup& setup);

  // Two setups have the same fingerprint only if one can resume a state that the other saved.
  static Result<std::string> fingerprint(const Setup& setup);

  Ports take_ports() { return std::move(ports_); }

  // Once the ports have closed: whether QEMU gave up, as opposed to the emulated host ending itself.
  bool qemu_failed() { return qemu_.wait(after(std::chrono::seconds(10))) != 0; }

  // The message, with the last lines from QEMU and the console as its hint.
  Failure failure(std::string message) const;

 private:
  Fd log_;
  Ports ports_;
  Process qemu_;
};

// A saved state is a machine that has booted and has no job yet. Resuming one skips the boot. The descriptor
// is invalid if none was saved for this setup.
Fd open_saved_state(const Machine::Setup& setup);

// Boots the default machine and saves it among the installed files, unless that is done already.
Result<> save_default_machine(const Install& install);

}  // namespace mayfly::emulator
