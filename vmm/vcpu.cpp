#include "vmm/vcpu.h"

#include <atomic>

#include "vmm/boot.h"

namespace mayfly::vmm {

Result<Vcpu> Vcpu::create(const Kvm& kvm, unsigned index, Cpuid cpuid) {
  Vcpu vcpu;
  vcpu.index_ = index;
  vcpu.xsave2_size_ = kvm.xsave2_size();
  vcpu.fd_ = Fd(TRY(KVM_CALL(kvm.vm(), KVM_CREATE_VCPU, index)));
  vcpu.mapping_ = TRY(snapshot::Mapping::shared(vcpu.fd_.get(), kvm.vcpu_mapping_size()));

  KvmList<kvm_cpuid_entry2, max_cpuid_entries> list{.count = static_cast<std::uint32_t>(cpuid.size())};
  if (cpuid.size() > list.entries.size()) return fail("this CPU has too many CPUID leaves");
  std::ranges::copy(cpuid, list.entries.begin());
  TRY(KVM_CALL(vcpu.fd_, KVM_SET_CPUID2, &list));
  vcpu.cpuid_ = std::move(cpuid);
  return vcpu;
}

Result<> Vcpu::prepare_boot(std::optional<std::uint64_t> entry) const {
  TRY(write_msrs(fd_, boot_msrs()));
  if (!entry) return {};
  kvm_sregs special{};
  TRY(KVM_CALL(fd_, KVM_GET_SREGS, &special));
  enter_long_mode(special);
  TRY(KVM_CALL(fd_, KVM_SET_SREGS, &special));
  const kvm_regs general = entry_registers(*entry);
  TRY(KVM_CALL(fd_, KVM_SET_REGS, &general));
  return {};
}

Result<VcpuState> Vcpu::save(std::span<const std::uint32_t> msr_indexes) const {
  VcpuState state{.xsave = std::string(std::max(xsave2_size_, sizeof(kvm_xsave)), '\0'), .cpuid = cpuid_};
  VcpuState::Registers& registers = state.registers;
  // This comes first because reading it makes KVM process a pending INIT or SIPI, which changes other
  // registers.
  TRY(KVM_CALL(fd_, KVM_GET_MP_STATE, &registers.run_state));
  TRY(KVM_CALL(fd_, KVM_GET_REGS, &registers.general));
  TRY(KVM_CALL(fd_, KVM_GET_SREGS, &registers.special));
  TRY(xsave2_size_ != 0 ? KVM_CALL(fd_, KVM_GET_XSAVE2, state.xsave.data())
                        : KVM_CALL(fd_, KVM_GET_XSAVE, state.xsave.data()));
  TRY(KVM_CALL(fd_, KVM_GET_XCRS, &registers.extended_control));
  TRY(KVM_CALL(fd_, KVM_GET_DEBUGREGS, &registers.debug));
  TRY(KVM_CALL(fd_, KVM_GET_LAPIC, &registers.apic));
  registers.tsc_khz = TRY(KVM_CALL(fd_, KVM_GET_TSC_KHZ, 0));
  state.msrs = TRY(read_msrs(fd_, msr_indexes));
  rearm_deadline_timer(state.msrs);
  TRY(KVM_CALL(fd_, KVM_GET_VCPU_EVENTS, &registers.events));
  return state;
}

Result<> Vcpu::restore(const VcpuState& state, std::uint64_t advance_ns) const {
  const VcpuState::Registers& registers = state.registers;
  // KVM reads an XSAVE area of this host's size, whatever size was saved, so the buffer is made to match.
  std::string xsave = state.xsave;
  xsave.resize(std::max(xsave2_size_, sizeof(kvm_xsave)));
  Msrs msrs = state.msrs;
  const std::uint64_t tsc = advance_tsc(msrs, advance_ns / 1'000'000 * registers.tsc_khz);

  TRY(match_tsc_frequency(registers.tsc_khz));
  TRY(KVM_CALL(fd_, KVM_SET_MP_STATE, &registers.run_state));
  TRY(KVM_CALL(fd_, KVM_SET_REGS, &registers.general));
  TRY(KVM_CALL(fd_, KVM_SET_SREGS, &registers.special));
  TRY(KVM_CALL(fd_, KVM_SET_XSAVE, xsave.data()));
  // A CPU without XSAVE has none of these, and there KVM refuses even an empty list.
  if (registers.extended_control.nr_xcrs > 0) TRY(KVM_CALL(fd_, KVM_SET_XCRS, &registers.extended_control));
  TRY(KVM_CALL(fd_, KVM_SET_DEBUGREGS, &registers.debug));
  // The order matters: after the special registers, which set the APIC's mode, and before the MSRs, which set
  // its timer's deadline.
  TRY(KVM_CALL(fd_, KVM_SET_LAPIC, &registers.apic));
  if (index_ == 0) TRY(prepare_tsc_for(fd_, tsc));
  TRY(write_msrs(fd_, msrs));
  TRY(KVM_CALL(fd_, KVM_SET_VCPU_EVENTS, &registers.events));
  announce_pause();
  return {};
}

// Runs the guest's TSC at the snapshot's frequency. KVM does not scale for a difference within 250 parts in a
// million, so that counts as a match.
Result<> Vcpu::match_tsc_frequency(std::uint32_t khz) const {
  const std::int64_t here = TRY(KVM_CALL(fd_, KVM_GET_TSC_KHZ, 0));
  if (std::abs(here - khz) * 1'000'000 <= here * 250) return {};
  TRY(check(::ioctl(fd_.get(), KVM_SET_TSC_KHZ, khz),
            "this CPU's TSC runs at {} kHz and cannot be set to the snapshot's {}", here, khz));
  return {};
}

void Vcpu::map_ahead(std::uint64_t address, std::uint64_t size) const {
  kvm_pre_fault_memory range{.gpa = address, .size = size};
  ::ioctl(fd_.get(), KVM_PRE_FAULT_MEMORY, &range);
}

void Vcpu::set_interrupted(bool interrupted) const {
  std::atomic_ref(shared().immediate_exit) = interrupted ? 1 : 0;
}

// It fails for a guest that does not use kvmclock, which has nothing to be told.
void Vcpu::announce_pause() const { ::ioctl(fd_.get(), KVM_KVMCLOCK_CTRL, 0); }

std::uint64_t Vcpu::exit_count() const {
  return std::atomic_ref(exit_count_).load(std::memory_order_relaxed);
}

std::optional<Ending> Vcpu::run(Board& board) {
  // KVM finishes the last exit's instruction on re-entry, before it looks at immediate_exit.
  while (::ioctl(fd_.get(), KVM_RUN, 0) == 0) {
    std::atomic_ref(exit_count_).store(exit_count_ + 1, std::memory_order_relaxed);
    if (auto ending = handle_exit(board)) return ending;
  }
  if (errno == EINTR || errno == EAGAIN) return std::nullopt;
  return Ending{exit_failure, fmt::format("cannot run vCPU {}: {}", index_, errno_text(errno))};
}

std::optional<Ending> Vcpu::handle_exit(Board& board) const {
  kvm_run& exit = shared();
  const auto stopped = [this](std::string_view why, std::uint64_t code) {
    return Ending{exit_failure, fmt::format("vCPU {} stopped: {} {:#x}", index_, why, code)};
  };
  switch (exit.exit_reason) {
    case KVM_EXIT_IO: return access_ports(board);
    case KVM_EXIT_MMIO: {
      const auto data = writable_bytes_of(exit.mmio.data).first(exit.mmio.len);
      if (exit.mmio.is_write != 0) {
        board.write_memory(exit.mmio.phys_addr, {data.data(), data.size()});
      } else {
        board.read_memory(exit.mmio.phys_addr, data);
      }
      return std::nullopt;
    }
    case KVM_EXIT_SHUTDOWN: return Ending{};  // a triple fault, which is one way to reboot
    case KVM_EXIT_FAIL_ENTRY:
      return stopped("the CPU refused its state, with reason", exit.fail_entry.hardware_entry_failure_reason);
    case KVM_EXIT_INTERNAL_ERROR: return stopped("KVM cannot go on, with error", exit.internal.suberror);
    default: return stopped("unexpected exit reason", exit.exit_reason);
  }
}

// A string instruction makes many accesses in one exit. Every port that we have is one byte wide.
std::optional<Ending> Vcpu::access_ports(Board& board) const {
  const auto access = shared().io;
  const auto data = mapping_.bytes().subspan(access.data_offset, std::size_t{access.count} * access.size);
  for (std::size_t at = 0; at < data.size(); ++at) {
    const auto port = static_cast<std::uint16_t>(access.port + at % access.size);
    if (access.direction == KVM_EXIT_IO_IN) {
      data[at] = static_cast<char>(board.read_port(port));
    } else if (auto ending = board.write_port(port, data[at])) {
      return ending;
    }
  }
  return std::nullopt;
}

}  // namespace mayfly::vmm
