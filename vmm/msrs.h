// Saving and restoring a vCPU's model-specific registers.
#pragma once

#include <span>
#include <vector>

#include "base/fd.h"
#include "vmm/kvm_uapi.h"

namespace mayfly::vmm {

using Msrs = std::vector<kvm_msr_entry>;
inline constexpr std::size_t max_msrs = 2048;

// What firmware would have set.
Msrs boot_msrs();

// Those to save, given KVM's own list, in an order in which they can be restored.
std::vector<std::uint32_t> msrs_to_save(std::vector<std::uint32_t> supported);

// Leaves out those that this vCPU lacks.
Result<Msrs> read_msrs(const Fd& vcpu, std::span<const std::uint32_t> indexes);

Result<> write_msrs(const Fd& vcpu, const Msrs& msrs);

// A deadline timer that has just fired reads as zero, while its interrupt may not have reached the
// APIC's registers. This makes it fire again at once; a spare timer interrupt harms no guest.
void rearm_deadline_timer(Msrs& msrs);

}  // namespace mayfly::vmm
