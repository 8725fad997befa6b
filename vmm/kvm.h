// A KVM virtual machine: its memory slots, interrupt controllers and clock.
// The reference is Linux's Documentation/virt/kvm/api.rst.
#pragma once

#include <sys/ioctl.h>

#include <array>

#include "devices/guest_memory.h"
#include "lib/base/fd.h"
#include "vmm/guest_cpuid.h"

// An ioctl's result, or an error that names the request.
#define KVM_CALL(fd, request, argument) \
  ::mayfly::check(::ioctl((fd).get(), request, argument), #request " failed")

namespace mayfly::vmm {

// kvm_cpuid2 and kvm_msrs, with room for their entries.
template <typename Entry, std::size_t capacity>
struct KvmList {
  std::uint32_t count = capacity;
  std::uint32_t padding = 0;
  std::array<Entry, capacity> entries{};
};

// Snapshots store these bytes.
struct ChipsetState {
  std::array<kvm_irqchip, 3> interrupt_controllers{};  // two PICs and the IOAPIC
  std::uint64_t clock_ns = 0;
  std::uint64_t host_time_ns = 0;  // since 1970, when the clock was read
};

class Kvm {
 public:
  static Result<Kvm> create(const devices::GuestMemory& memory);

  // Makes KVM log the pages that the guest writes from now on. It then maps them 4 KiB at a time.
  Result<> log_writes(const devices::GuestMemory& memory) const;

  // Empties that log into the memory's own record of written pages.
  Result<> collect_writes(const devices::GuestMemory& memory) const;

  const Fd& vm() const { return vm_; }
  std::size_t vcpu_mapping_size() const { return vcpu_mapping_size_; }

  // Zero where the kernel has only the fixed-size kvm_xsave.
  std::size_t xsave2_size() const { return xsave2_size_; }

  Result<Cpuid> supported_cpuid() const;
  Result<std::vector<std::uint32_t>> supported_msrs() const;

  // KVM handles both without returning to the VMM. With the first, signalling the eventfd interrupts the
  // guest. With the second, a guest's write to `address` signals the eventfd.
  Result<> connect_interrupt(int event, std::uint32_t line) const;
  Result<> connect_doorbell(int event, std::uint64_t address) const;

  // Masks every line of the legacy PICs. The ACPI tables list none, so the guest never does this itself.
  Result<> mask_pics() const;

  Result<ChipsetState> save() const;

  // The guest's clock gains `advance_ns`.
  Result<> restore(const ChipsetState& state, std::uint64_t advance_ns) const;

 private:
  Result<> set_memory(const devices::GuestMemory& memory, std::uint32_t flags) const;

  Fd system_;
  Fd vm_;
  std::size_t vcpu_mapping_size_ = 0;
  std::size_t xsave2_size_ = 0;
};

}  // namespace mayfly::vmm
