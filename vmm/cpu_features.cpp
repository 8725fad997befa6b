// A feature belongs on the list if it has no state, or if a snapshot saves and restores all of its state.
// Bits are those of Intel's SDM (volume 2A, CPUID) and AMD's APM (volume 3, appendix E).
//
// Some are left out on purpose:
// - AMX, CET, MPX and APX have state that is not saved. Linux 5.17 to 6.3 also list only half of AMX's,
//   which stops a guest at its first XSETBV.
// - WAITPKG and MONITOR would let a guest put a physical core to sleep.
// - VMX, SVM, SGX, TSX, tracing and the performance counters are wide ways into the host.
// - With an invariant TSC, Linux would take the raw TSC as its clock. kvmclock also stays right on a host
//   that sleeps, or whose TSC is unstable.

#include "vmm/cpu_features.h"

#include <asm/kvm_para.h>

#include <algorithm>

namespace mayfly::vmm {
namespace {

constexpr std::uint32_t all = UINT32_MAX;
constexpr std::uint32_t any_index = UINT32_MAX;
constexpr std::uint32_t xsave_leaf = 0xd;

template <typename... Positions>
constexpr std::uint32_t bits(Positions... positions) {
  return ((1U << positions) | ...);
}

// FPU, VME, DE, PSE, TSC, MSR, PAE, MCE, CX8 and APIC; SEP or SYSCALL, MTRR, PGE, MCA, CMOV, PAT and PSE36;
// MMX and FXSR. Leaves 1 and 0x80000001 have these in the same places.
constexpr std::uint32_t classic = 0x3ff | 0x7f << 11 | bits(23, 24);

// The registers of x87, SSE, AVX, AVX-512 (three parts) and the protection keys.
constexpr std::uint32_t xsave_components = bits(0, 1, 2, 5, 6, 7, 9);

struct AllowedLeaf {
  std::uint32_t function;
  std::uint32_t index = any_index;
  std::uint32_t eax = 0;
  std::uint32_t ebx = 0;
  std::uint32_t ecx = 0;
  std::uint32_t edx = 0;
};

// For a leaf that describes the CPU and offers nothing.
constexpr AllowedLeaf whole(std::uint32_t function, std::uint32_t index = any_index) {
  return {function, index, all, all, all, all};
}

// The size, the place and the alignment of one of xsave_components.
constexpr AllowedLeaf xsave_component(std::uint32_t index) { return {xsave_leaf, index, all, all, bits(1)}; }

constexpr AllowedLeaf allowed_leaves[] = {
    whole(0),  // the vendor
    {.function = 1,
     .eax = all,
     .ebx = all,
     .ecx = bits(0, 9, 19, 20)        // SSE3, SSSE3, SSE4.1, SSE4.2
            | bits(1, 25, 30)         // PCLMULQDQ, AES, RDRAND
            | bits(12, 26, 28, 29)    // FMA, XSAVE, AVX, F16C
            | bits(13, 22, 23)        // CMPXCHG16B, MOVBE, POPCNT
            | bits(17, 21, 24),       // PCID, x2APIC, the TSC deadline timer
     .edx = classic                   //
            | bits(19, 25, 26, 27)},  // CLFLUSH, SSE, SSE2, self-snoop
    whole(2),                         // caches
    whole(4),
    {.function = 6, .eax = bits(2)},  // the APIC timer never stops
    {.function = 7,
     .index = 0,
     .eax = all,
     .ebx = bits(0, 1, 7, 10, 20)             // FSGSBASE, TSC_ADJUST, SMEP, INVPCID, SMAP
            | bits(3, 5, 8, 9, 19)            // BMI1, AVX2, BMI2, ERMS, ADX
            | bits(6, 13)                     // two x87 behaviours that this CPU has dropped
            | bits(16, 17, 21, 28, 30, 31)    // AVX-512 F, DQ, IFMA, CD, BW, VL
            | bits(18, 23, 24, 29),           // RDSEED, CLFLUSHOPT, CLWB, SHA
     .ecx = bits(1, 6, 11, 12, 14)            // AVX-512 VBMI, VBMI2, VNNI, BITALG, VPOPCNTDQ
            | bits(2, 3, 16, 22)              // UMIP, PKU, LA57, RDPID
            | bits(8, 9, 10)                  // GFNI, VAES, VPCLMULQDQ
            | bits(25, 27, 28),               // CLDEMOTE, MOVDIRI, MOVDIR64B
     .edx = bits(4, 8, 14, 23)                // FSRM, AVX-512 VP2INTERSECT, SERIALIZE, AVX-512 FP16
            | bits(10, 26, 27, 28, 29, 31)},  // controls of speculation
    {.function = 7,
     .index = 1,
     .eax = bits(0, 1, 2, 7)      // SHA512, SM3, SM4, CMPCCXADD
            | bits(4, 5, 23)      // AVX-VNNI, AVX-512 BF16, AVX-IFMA
            | bits(10, 11, 12),   // fast short string instructions
     .edx = bits(4, 5, 10, 14)},  // AVX-VNNI-INT8, AVX-NE-CONVERT, AVX-VNNI-INT16, PREFETCHI
    {.function = 7, .index = 2, .edx = bits(0, 1, 2, 3, 4, 5)},  // controls of speculation
    {.function = 0xb},                                           // the topology, which is filled in later
    {.function = 0x1f},
    {.function = xsave_leaf, .index = 0, .eax = xsave_components},
    {.function = xsave_leaf, .index = 1, .eax = bits(0, 1, 2, 3)},  // XSAVEOPT, XSAVEC, XGETBV1, XSAVES
    xsave_component(2),
    xsave_component(5),
    xsave_component(6),
    xsave_component(7),
    xsave_component(9),
    whole(KVM_CPUID_SIGNATURE),
    {.function = KVM_CPUID_FEATURES,
     .eax = bits(KVM_FEATURE_NOP_IO_DELAY, KVM_FEATURE_CLOCKSOURCE2, KVM_FEATURE_CLOCKSOURCE_STABLE_BIT,
                 KVM_FEATURE_STEAL_TIME, KVM_FEATURE_PV_EOI, KVM_FEATURE_PV_UNHALT, KVM_FEATURE_PV_TLB_FLUSH,
                 KVM_FEATURE_PV_SEND_IPI, KVM_FEATURE_POLL_CONTROL, KVM_FEATURE_PV_SCHED_YIELD)},
    whole(0x80000000),
    {.function = 0x80000001,
     .eax = all,
     .ebx = all,
     .ecx = bits(0, 4, 5, 8)                  // LAHF, CR8 in legacy mode, LZCNT, PREFETCHW
            | bits(6, 7, 11, 16, 21),         // SSE4a, misaligned SSE, XOP, FMA4, TBM
     .edx = classic                           //
            | bits(20, 22, 25, 26, 27, 29)},  // NX, MMX extensions, FFXSR, 1 GiB pages, RDTSCP, long mode
    whole(0x80000002),                        // the model's name
    whole(0x80000003),
    whole(0x80000004),
    whole(0x80000005),  // caches
    whole(0x80000006),
    {.function = 0x80000008,
     .eax = all,                                          // the sizes of addresses
     .ebx = bits(0, 2, 9)                                 // CLZERO, XSAVEERPTR, WBNOINVD
            | bits(12, 14, 15, 17, 24, 25, 26, 28, 30)},  // controls of speculation
    whole(0x80000019),                                    // caches
    whole(0x8000001d),
    {.function = 0x8000001e},  // the topology
    // Which faults and which ways of speculating this CPU is free of, and controls for the rest.
    {.function = 0x80000021, .eax = bits(0, 1, 2, 5, 6, 8, 9, 27, 28, 29, 30), .ecx = bits(1, 2)},
};

const AllowedLeaf* rule_for(const kvm_cpuid_entry2& leaf) {
  const auto* found = std::ranges::find_if(allowed_leaves, [&](const AllowedLeaf& rule) {
    return rule.function == leaf.function && (rule.index == any_index || rule.index == leaf.index);
  });
  return found == std::end(allowed_leaves) ? nullptr : found;
}

// The XSAVE area ends with the last component that is left. KVM keeps the sizes in EBX up to date itself.
void set_xsave_size(Cpuid& cpuid) {
  std::uint32_t size = 576;  // the x87 and SSE registers, and the header
  for (const kvm_cpuid_entry2& leaf : cpuid) {
    if (leaf.function == xsave_leaf && leaf.index >= 2) size = std::max(size, leaf.ebx + leaf.eax);
  }
  for (kvm_cpuid_entry2& leaf : cpuid) {
    if (leaf.function == xsave_leaf && leaf.index == 0 && leaf.eax != 0) leaf.ebx = leaf.ecx = size;
  }
}

}  // namespace

Cpuid allowed_features(Cpuid supported) {
  std::erase_if(supported, [](const kvm_cpuid_entry2& leaf) { return rule_for(leaf) == nullptr; });
  for (kvm_cpuid_entry2& leaf : supported) {
    const AllowedLeaf& rule = *rule_for(leaf);
    leaf.eax &= rule.eax;
    leaf.ebx &= rule.ebx;
    leaf.ecx &= rule.ecx;
    leaf.edx &= rule.edx;
  }
  set_xsave_size(supported);
  return supported;
}

}  // namespace mayfly::vmm
