// One virtual CPU. Its own thread calls run(); the main thread does the rest while that is parked.
#pragma once

#include <optional>

#include "snapshot/memory_file.h"
#include "vmm/board.h"
#include "vmm/kvm.h"
#include "vmm/msrs.h"

namespace mayfly::vmm {

struct VcpuState {
  // Snapshots store these bytes.
  struct Registers {
    kvm_mp_state run_state;
    std::uint32_t tsc_khz;
    kvm_regs general;
    kvm_sregs special;
    kvm_xcrs extended_control;
    kvm_debugregs debug;
    kvm_lapic_state apic;
    kvm_vcpu_events events;
  };

  Registers registers{};
  std::string xsave;
  Cpuid cpuid;
  Msrs msrs;
};

class Vcpu {
 public:
  static Result<Vcpu> create(const Kvm& kvm, unsigned index, Cpuid cpuid);

  // Without an entry point, it waits for the guest to start it.
  Result<> prepare_boot(std::optional<std::uint64_t> entry) const;

  Result<VcpuState> save(std::span<const std::uint32_t> msr_indexes) const;

  // Its time-stamp counter gains `advance_ns`.
  Result<> restore(const VcpuState& state, std::uint64_t advance_ns) const;

  // Fills in KVM's page tables for this range of guest addresses, where the kernel can.
  void map_ahead(std::uint64_t address, std::uint64_t size) const;

  // Runs the guest. Returns empty when interrupted, and then no access is half done.
  std::optional<Ending> run(Board& board);

  // While set, run() returns rather than enter the guest. A signal gets it out of the guest.
  void set_interrupted(bool interrupted) const;

  // Tells the guest that it was paused, so that its watchdogs do not take the lost time for a lock-up.
  void announce_pause() const;

  std::uint64_t exit_count() const;

 private:
  kvm_run& shared() const { return *reinterpret_cast<kvm_run*>(mapping_.bytes().data()); }
  std::optional<Ending> handle_exit(Board& board) const;
  std::optional<Ending> access_ports(Board& board) const;
  Result<> match_tsc_frequency(std::uint32_t khz) const;

  Fd fd_;
  snapshot::Mapping mapping_;
  unsigned index_ = 0;
  std::size_t xsave2_size_ = 0;
  Cpuid cpuid_;
  mutable std::uint64_t exit_count_ = 0;  // used atomically
};

}  // namespace mayfly::vmm
