// Workarounds for the faults of QEMU 7.2's emulated CPU (docs/emulation.md). On hardware they do nothing.
#pragma once

#include <string_view>

#include "vmm/guest_cpuid.h"

namespace mayfly::vmm {

void adapt_to_emulated_cpu(Cpuid& supported);

// Words for the front of a guest's command line, with a space after them; or nothing.
std::string_view emulated_cpu_boot_args();

}  // namespace mayfly::vmm
