// The two ways to a VM whose agent waits for a claim: booting it, and loading a template's files.
#pragma once

#include "sandbox/machine/templates.h"

namespace mayfly {

// Probing for hardware that is not there, and every byte on the console, cost VM exits. The guest's clock
// is kvmclock, so a watchdog for the TSC would wake it for nothing.
inline constexpr std::string_view kernel_arguments =
    "console=ttyS0 quiet loglevel=3 reboot=k panic=-1 pci=off no_timer_check tsc=nowatchdog swiotlb=noforce "
    "i8042.nokbd rcupdate.rcu_expedited=1";

// A VMM with nothing in it yet. `extra_memory` is added to what its cgroup allows.
Result<std::unique_ptr<Machine>> launch(const StartRequest& request, LiveId id,
                                        std::uint64_t extra_memory = 0);

Result<std::unique_ptr<Machine>> launch_and_boot(const StartRequest& request, LiveId id,
                                                 std::uint64_t extra_memory = 0);

// `entry` is a folder with the files `state`, `memory` and `prefetch`.
Result<ReadyMachine> launch_and_restore(const StartRequest& request, int entry, LiveId id);

Result<Fd> reach_agent(Machine& machine);

// Has the guest mount a new scratch disk now, in place of any that it has.
Result<> give_scratch_disk(ReadyMachine& vm, const Home& home, std::uint64_t size);

}  // namespace mayfly
