// Saving and restoring a vCPU's model-specific registers.
#pragma once

#include <span>
#include <vector>

#include "lib/base/fd.h"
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

// Adds to the saved time-stamp counter, and returns its new value.
std::uint64_t advance_tsc(Msrs& msrs, std::uint64_t cycles);

// Call it before the first vCPU's counter is restored to `value`. KVM takes a write within a second of the
// last one for an attempt to keep two vCPUs in step, and drops it. Linux 6.1 counts a vCPU's creation as a
// write of zero, so a guest that is under a second old would see its counter go back. This makes the last
// write a distant one. The other vCPUs then fall into step with the first.
Result<> prepare_tsc_for(const Fd& vcpu, std::uint64_t value);

// A deadline timer that has just fired reads as zero, while its interrupt may not have reached the
// APIC's registers. This makes it fire again at once; a spare timer interrupt harms no guest.
void rearm_deadline_timer(Msrs& msrs);

}  // namespace mayfly::vmm
