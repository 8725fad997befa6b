#include "vmm/msrs.h"

#include <algorithm>

#include "vmm/kvm.h"

namespace mayfly::vmm {
namespace {

constexpr std::uint32_t tsc = 0x10, misc_enable = 0x1a0, default_memory_type = 0x2ff, tsc_deadline = 0x6e0;

// KVM takes at most this many in a call, and stops at the first that it refuses.
constexpr std::size_t batch_size = 255;
using Batch = KvmList<kvm_msr_entry, batch_size>;

Batch batch_of(std::span<const kvm_msr_entry> msrs) {
  Batch batch{.count = static_cast<std::uint32_t>(std::min(msrs.size(), batch_size))};
  std::copy_n(msrs.begin(), batch.count, batch.entries.begin());
  return batch;
}

// These belong to interfaces that no guest of ours is offered, and writing some would turn them on.
bool is_never_offered(std::uint32_t index) {
  const bool is_old_kvmclock = index == 0x11 || index == 0x12;
  const bool is_vmx = index >= 0x480 && index <= 0x493;
  const bool is_hyper_v = index >= 0x40000000 && index <= 0x400001ff;
  return is_old_kvmclock || is_vmx || is_hyper_v;
}

}  // namespace

Msrs boot_msrs() {
  constexpr std::uint64_t fast_strings = 1, ranges_enabled = 1 << 11, write_back = 6;
  return {{.index = misc_enable, .data = fast_strings},
          {.index = default_memory_type, .data = ranges_enabled | write_back}};
}

std::vector<std::uint32_t> msrs_to_save(std::vector<std::uint32_t> supported) {
  std::erase_if(supported, is_never_offered);
  // KVM keeps the memory type range registers, but does not list them.
  for (std::uint32_t index = 0x200; index <= 0x20f; ++index) supported.push_back(index);
  for (std::uint32_t index = 0x268; index <= 0x26f; ++index) supported.push_back(index);
  supported.insert(supported.end(), {0x250, 0x258, 0x259, default_memory_type});
  // The timer's deadline is a TSC value, so it goes last and is restored after the TSC.
  std::ranges::stable_partition(supported, [](std::uint32_t index) { return index != tsc_deadline; });
  return supported;
}

Result<Msrs> read_msrs(const Fd& vcpu, std::span<const std::uint32_t> indexes) {
  Msrs wanted, read;
  for (const std::uint32_t index : indexes) wanted.push_back({.index = index});
  for (std::span<const kvm_msr_entry> rest = wanted; !rest.empty();) {
    Batch batch = batch_of(rest);
    const std::size_t done = TRY(KVM_CALL(vcpu, KVM_GET_MSRS, &batch));
    read.insert(read.end(), batch.entries.begin(), batch.entries.begin() + done);
    rest = rest.subspan(done < batch.count ? done + 1 : done);
  }
  return read;
}

Result<> write_msrs(const Fd& vcpu, const Msrs& msrs) {
  for (std::span<const kvm_msr_entry> rest = msrs; !rest.empty();) {
    const Batch batch = batch_of(rest);
    const std::size_t done = TRY(KVM_CALL(vcpu, KVM_SET_MSRS, &batch));
    rest = rest.subspan(done);
    if (done == batch.count) continue;
    // KVM refused this MSR. That is harmless if it holds the wanted value already, or if this CPU lacks it
    // and the saved value is zero.
    const Msrs present = TRY(read_msrs(vcpu, {&rest[0].index, 1}));
    if (rest[0].data != (present.empty() ? 0 : present[0].data)) {
      return fail("this CPU refuses the value {:#x} for MSR {:#x}", rest[0].data, rest[0].index);
    }
    rest = rest.subspan(1);
  }
  return {};
}

std::uint64_t advance_tsc(Msrs& msrs, std::uint64_t cycles) {
  const auto counter = std::ranges::find(msrs, tsc, &kvm_msr_entry::index);
  return counter == msrs.end() ? 0 : counter->data += cycles;
}

Result<> prepare_tsc_for(const Fd& vcpu, std::uint64_t value) {
  constexpr std::uint64_t some_minutes = std::uint64_t{1} << 40;
  return write_msrs(vcpu, {{.index = tsc, .data = value + some_minutes}});
}

void rearm_deadline_timer(Msrs& msrs) {
  const auto now = std::ranges::find(msrs, tsc, &kvm_msr_entry::index);
  const auto deadline = std::ranges::find(msrs, tsc_deadline, &kvm_msr_entry::index);
  if (now != msrs.end() && deadline != msrs.end() && deadline->data == 0) deadline->data = now->data;
}

}  // namespace mayfly::vmm
