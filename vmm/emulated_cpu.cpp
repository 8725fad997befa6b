// The emulator lets a guest's XSETBV through unseen, so KVM keeps the guest's AVX registers switched off.
// A program that found AVX in CPUID would crash, so neither it nor XSAVE is offered.
//
// Its CMPXCHG16B can corrupt EFLAGS, which panics a kernel that uses the instruction in its allocator. So the
// host's kernel and the guest's are both told to ignore it. KVM then no longer lists it, but programs built
// for x86-64-v2 refuse to start without it, so it is put back.

#include "vmm/emulated_cpu.h"

#include <cpuid.h>

#include <array>

#include "lib/base/bytes.h"

namespace mayfly::vmm {
namespace {

std::array<unsigned, 4> host_leaf(unsigned function) {
  std::array<unsigned, 4> words{};
  __cpuid(function, words[0], words[1], words[2], words[3]);
  return words;
}

bool is_emulated() {
  const auto signature = host_leaf(0x40000000);
  return bytes_of(signature).ends_with("TCGTCGTCGTCG");
}

}  // namespace

void adapt_to_emulated_cpu(Cpuid& supported) {
  if (!is_emulated()) return;
  constexpr unsigned fma = 1 << 12, cmpxchg16b = 1 << 13, xsave = 1 << 26, avx = 1 << 28, f16c = 1 << 29,
                     avx2 = 1 << 5, vaes = 1 << 9;
  for (kvm_cpuid_entry2& leaf : supported) {
    if (leaf.function == 1)
      leaf.ecx = (leaf.ecx & ~(fma | xsave | avx | f16c)) | (host_leaf(1)[2] & cmpxchg16b);
    if (leaf.function != 7 || leaf.index != 0) continue;
    leaf.ebx &= ~avx2;
    leaf.ecx &= ~vaes;
  }
}

std::string_view emulated_cpu_boot_args() { return is_emulated() ? "clearcpuid=cx16 " : ""; }

}  // namespace mayfly::vmm
