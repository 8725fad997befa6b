// What CPUID tells a guest, worked out from what the host's KVM supports.
#pragma once

#include <vector>

#include "lib/base/result.h"
#include "vmm/kvm_uapi.h"

namespace mayfly::vmm {

using Cpuid = std::vector<kvm_cpuid_entry2>;
inline constexpr std::size_t max_cpuid_entries = 256;

// One package. With `smt`, each core has two threads.
struct Topology {
  unsigned vcpu_count = 1;
  bool smt = false;
};

// For the vCPU whose APIC ID is `index`. It has only the features that vmm/cpu_features.cpp allows.
Cpuid guest_cpuid(Cpuid supported, Topology topology, unsigned index);

// Fails, naming a feature, unless a guest that was told `saved` can go on where KVM has `supported`.
// The allow-list does not apply, since a snapshot may be older than the list.
Result<> check_cpu_features(const Cpuid& saved, const Cpuid& supported, Topology topology);

}  // namespace mayfly::vmm
