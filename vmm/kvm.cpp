#include "vmm/kvm.h"

#include <cpuid.h>
#include <unistd.h>

#include <bit>

#include "lib/base/deadline.h"
#include "vmm/emulated_cpu.h"
#include "vmm/layout.h"

namespace mayfly::vmm {
namespace {

// /dev/kvm alone proves nothing: some hosts have a software-only KVM, on which no ordinary kernel runs.
bool cpu_can_virtualise() {
  constexpr unsigned vmx = 1 << 5, svm = 1 << 2;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __cpuid(1, eax, ebx, ecx, edx);
  if ((ecx & vmx) != 0) return true;
  __cpuid(0x80000001, eax, ebx, ecx, edx);
  return (ecx & svm) != 0;
}

}  // namespace

Result<Kvm> Kvm::create(const devices::GuestMemory& memory) {
  if (!cpu_can_virtualise()) return fail("KVM is unusable here: the CPU offers neither VT-x nor AMD-V");
  Kvm kvm;
  kvm.system_ = TRY(open_file("/dev/kvm", O_RDWR));
  if (TRY(KVM_CALL(kvm.system_, KVM_GET_API_VERSION, 0)) != KVM_API_VERSION ||
      TRY(KVM_CALL(kvm.system_, KVM_CHECK_EXTENSION, KVM_CAP_IMMEDIATE_EXIT)) == 0) {
    return fail("this kernel's KVM is too old");
  }
  kvm.vcpu_mapping_size_ = TRY(KVM_CALL(kvm.system_, KVM_GET_VCPU_MMAP_SIZE, 0));
  kvm.vm_ = TRY(own(TEMP_FAILURE_RETRY(::ioctl(kvm.system_.get(), KVM_CREATE_VM, 0)), "cannot create a VM"));
  kvm.xsave2_size_ = TRY(KVM_CALL(kvm.vm_, KVM_CHECK_EXTENSION, KVM_CAP_XSAVE2));

  // Takes the performance counters away from the guest. This fails before Linux 5.18, where only CPUID hides
  // them.
  const kvm_enable_cap no_counters{.cap = KVM_CAP_PMU_CAPABILITY, .args = {KVM_PMU_CAP_DISABLE}};
  ::ioctl(kvm.vm_.get(), KVM_ENABLE_CAP, &no_counters);

  // Memory comes first. A new slot waits for any SRCU grace period that is under way, and on
  // recent kernels adding a device starts a slow one.
  TRY(kvm.set_memory(memory, 0));
  TRY(KVM_CALL(kvm.vm_, KVM_SET_TSS_ADDR, layout::intel_tss));
  TRY(KVM_CALL(kvm.vm_, KVM_CREATE_IRQCHIP, 0));
  return kvm;
}

Result<> Kvm::set_memory(const devices::GuestMemory& memory, std::uint32_t flags) const {
  for (std::uint32_t slot = 0; const auto ram : {memory.low(), memory.high()}) {
    const kvm_userspace_memory_region region{.slot = slot,
                                             .flags = flags,
                                             .guest_phys_addr = slot++ * devices::mmio_hole_end,
                                             .memory_size = ram.size(),
                                             .userspace_addr = reinterpret_cast<std::uintptr_t>(ram.data())};
    if (!ram.empty()) TRY(KVM_CALL(vm_, KVM_SET_USER_MEMORY_REGION, &region));
  }
  return {};
}

Result<> Kvm::log_writes(const devices::GuestMemory& memory) const {
  return set_memory(memory, KVM_MEM_LOG_DIRTY_PAGES);
}

Result<> Kvm::collect_writes(const devices::GuestMemory& memory) const {
  for (std::uint32_t slot = 0; const auto ram : {memory.low(), memory.high()}) {
    std::vector<std::uint64_t> words(ram.size() / page_size / 64);  // a guest has a whole number of MiB
    kvm_dirty_log log{.slot = slot++};
    log.dirty_bitmap = words.data();
    if (!ram.empty()) TRY(KVM_CALL(vm_, KVM_GET_DIRTY_LOG, &log));
    for (std::size_t at = 0; at < words.size(); ++at) {
      for (std::uint64_t bits = words[at]; bits != 0; bits &= bits - 1)
        memory.note_write(
            std::as_bytes(ram).subspan((at * 64 + std::countr_zero(bits)) * page_size, page_size));
    }
  }
  return {};
}

Result<Cpuid> Kvm::supported_cpuid() const {
  KvmList<kvm_cpuid_entry2, max_cpuid_entries> list;
  TRY(KVM_CALL(system_, KVM_GET_SUPPORTED_CPUID, &list));
  Cpuid cpuid(list.entries.begin(), list.entries.begin() + list.count);
  adapt_to_emulated_cpu(cpuid);
  return cpuid;
}

Result<std::vector<std::uint32_t>> Kvm::supported_msrs() const {
  std::array<std::uint32_t, 1024> list{1023};  // the count, then the indexes
  TRY(KVM_CALL(system_, KVM_GET_MSR_INDEX_LIST, list.data()));
  return std::vector(list.begin() + 1, list.begin() + 1 + list[0]);
}

Result<> Kvm::connect_interrupt(int event, std::uint32_t line) const {
  const kvm_irqfd route{.fd = static_cast<std::uint32_t>(event), .gsi = line};
  TRY(KVM_CALL(vm_, KVM_IRQFD, &route));
  return {};
}

Result<> Kvm::connect_doorbell(int event, std::uint64_t address) const {
  const kvm_ioeventfd route{.addr = address, .len = 4, .fd = event};
  TRY(KVM_CALL(vm_, KVM_IOEVENTFD, &route));
  return {};
}

Result<> Kvm::mask_pics() const {
  for (const std::uint32_t id : {KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE}) {
    kvm_irqchip pic{.chip_id = id};
    TRY(KVM_CALL(vm_, KVM_GET_IRQCHIP, &pic));
    pic.chip.pic.imr = 0xff;
    TRY(KVM_CALL(vm_, KVM_SET_IRQCHIP, &pic));
  }
  return {};
}

Result<ChipsetState> Kvm::save() const {
  ChipsetState state;
  for (std::uint32_t id = 0; kvm_irqchip & chip : state.interrupt_controllers) {
    chip.chip_id = id++;
    TRY(KVM_CALL(vm_, KVM_GET_IRQCHIP, &chip));
  }
  kvm_clock_data clock{};
  TRY(KVM_CALL(vm_, KVM_GET_CLOCK, &clock));
  state.clock_ns = clock.clock;
  state.host_time_ns = unix_time_ns();
  return state;
}

Result<> Kvm::restore(const ChipsetState& state, std::uint64_t advance_ns) const {
  const kvm_clock_data clock{.clock = state.clock_ns + advance_ns};
  TRY(KVM_CALL(vm_, KVM_SET_CLOCK, &clock));
  for (const kvm_irqchip& chip : state.interrupt_controllers) TRY(KVM_CALL(vm_, KVM_SET_IRQCHIP, &chip));
  return {};
}

}  // namespace mayfly::vmm
