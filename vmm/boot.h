// Linux's 64-bit boot protocol (Documentation/arch/x86/boot.rst), for an ELF vmlinux or a bzImage.
#pragma once

#include "devices/guest_memory.h"
#include "vmm/backings.h"
#include "vmm/kvm_uapi.h"

namespace mayfly::vmm {

// Our own arguments come first: before any "--", and where the user's can override them.
std::string kernel_command_line(const VmConfig& config);

// Puts the kernel, the initrd and all that the kernel expects into memory. Returns the entry point.
Result<std::uint64_t> load_linux(const devices::GuestMemory& memory, const VmConfig& config,
                                 const Backings& backings);

// The state in which the kernel is entered: long mode, with the first 4 GiB mapped to themselves.
kvm_regs entry_registers(std::uint64_t entry);
void enter_long_mode(kvm_sregs& registers);

}  // namespace mayfly::vmm
