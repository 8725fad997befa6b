#include "vmm/guest_cpuid.h"

#include <asm/kvm_para.h>

#include <algorithm>
#include <bit>

#include "lib/base/bytes.h"
#include "vmm/cpu_features.h"

namespace mayfly::vmm {
namespace {

using Leaf = kvm_cpuid_entry2;

// Leaf numbers and fields are those of Intel's SDM (volume 2A, CPUID) and AMD's APM (volume 3, appendix E).
constexpr std::uint32_t basic_features = 1, intel_caches = 4, power = 6, intel_counters = 0xa,
                        topology_v1 = 0xb, topology_v2 = 0x1f, extended_features = 0x80000001,
                        amd_sizes = 0x80000008, amd_virtualisation = 0x8000000a, amd_caches = 0x8000001d,
                        amd_topology = 0x8000001e, amd_counters = 0x80000022;

Leaf find(const Cpuid& cpuid, std::uint32_t function, std::uint32_t index = 0) {
  const auto found = std::ranges::find_if(
      cpuid, [&](const Leaf& leaf) { return leaf.function == function && leaf.index == index; });
  return found == cpuid.end() ? Leaf{} : *found;
}

std::string vendor_of(const Cpuid& cpuid) {
  const Leaf leaf = find(cpuid, 0);
  const std::uint32_t words[] = {leaf.ebx, leaf.edx, leaf.ecx};
  return std::string(bytes_of(words));
}

void set_bits(std::uint32_t& word, int first, int count, std::uint32_t value) {
  const std::uint32_t mask = ((1U << count) - 1) << first;
  word = (word & ~mask) | (value << first & mask);
}

void set_bit(std::uint32_t& word, int bit, bool value) { set_bits(word, bit, 1, value ? 1 : 0); }

// Forces some features on or off for every guest, even one from a snapshot. Nested virtualisation and
// performance counters are off because each exposes much of the host's kernel to attack.
void set_fixed_features(Leaf& leaf) {
  switch (leaf.function) {
    case basic_features:
      set_bit(leaf.ecx, 5, false);   // VMX
      set_bit(leaf.ecx, 15, false);  // PDCM
      set_bit(leaf.ecx, 24, true);   // the TSC deadline timer, which KVM has but may not list
      set_bit(leaf.ecx, 31, true);   // there is a hypervisor
      break;
    case power: set_bit(leaf.eax, 2, true); break;  // the APIC timer never stops, so no PIT is needed
    case extended_features:
      set_bit(leaf.ecx, 2, false);   // SVM
      set_bit(leaf.ecx, 23, false);  // core performance counters
      break;
    case intel_counters:
    case amd_counters:
    case amd_virtualisation: leaf.eax = leaf.ebx = leaf.ecx = leaf.edx = 0; break;
    case KVM_CPUID_FEATURES:
      // A snapshot cannot hold an asynchronous page fault that is still on its way.
      for (const int bit : {KVM_FEATURE_ASYNC_PF, KVM_FEATURE_ASYNC_PF_VMEXIT, KVM_FEATURE_ASYNC_PF_INT}) {
        set_bit(leaf.eax, bit, false);
      }
      break;
    default: break;
  }
}

struct Place {
  unsigned id;
  unsigned count;
  unsigned threads;  // of a core
  bool is_amd;

  unsigned id_bits() const { return std::bit_width(count - 1); }
};

// The third level is shared by the package, and the lower ones by a core.
void describe_cache(Leaf& leaf, const Place& place) {
  if ((leaf.eax & 0x1f) == 0) return;
  const bool is_shared = (leaf.eax >> 5 & 7) >= 3;
  const unsigned package = leaf.function == amd_caches ? place.count : std::bit_ceil(place.count);
  set_bits(leaf.eax, 14, 12, (is_shared ? package : place.threads) - 1);
  if (leaf.function == intel_caches) set_bits(leaf.eax, 26, 6, package / place.threads - 1);
}

void describe_place(Leaf& leaf, const Place& place) {
  switch (leaf.function) {
    case basic_features:
      set_bits(leaf.ebx, 24, 8, place.id);
      set_bits(leaf.ebx, 16, 8, place.is_amd ? place.count : std::bit_ceil(place.count));
      set_bit(leaf.edx, 28, place.count > 1);  // that count is valid
      break;
    case intel_caches:
    case amd_caches: describe_cache(leaf, place); break;
    case extended_features:
      if (place.is_amd) set_bit(leaf.ecx, 1, place.count > 1);  // the count is one of cores
      break;
    case amd_sizes:
      if (place.is_amd) leaf.ecx = place.id_bits() << 12 | (place.count - 1);
      break;
    case amd_topology:
      leaf.eax = place.id;
      leaf.ebx = (place.threads - 1) << 8 | place.id / place.threads;
      leaf.ecx = 0;
      break;
    default: break;
  }
}

void replace_topology_leaf(Cpuid& cpuid, std::uint32_t function, const Place& place) {
  if (std::erase_if(cpuid, [function](const Leaf& leaf) { return leaf.function == function; }) == 0) return;
  constexpr std::uint32_t flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX, thread_level = 1 << 8, core_level = 2 << 8;
  cpuid.push_back({function, 0, flags, place.threads - 1, place.threads, thread_level | 0, place.id});
  cpuid.push_back({function, 1, flags, place.id_bits(), place.count, core_level | 1, place.id});
  cpuid.push_back({function, 2, flags, 0, 0, 2, place.id});
}

struct FeatureWord {
  std::uint32_t function;
  std::uint32_t index;
  std::uint32_t Leaf::*word;
  const char* name;
};

constexpr FeatureWord feature_words[] = {
    {1, 0, &Leaf::ecx, "ECX"},          {1, 0, &Leaf::edx, "EDX"},
    {7, 0, &Leaf::ebx, "EBX"},          {7, 0, &Leaf::ecx, "ECX"},
    {7, 0, &Leaf::edx, "EDX"},          {7, 1, &Leaf::eax, "EAX"},
    {7, 1, &Leaf::edx, "EDX"},          {7, 2, &Leaf::edx, "EDX"},
    {0xd, 0, &Leaf::eax, "EAX"},        {0xd, 0, &Leaf::edx, "EDX"},
    {0xd, 1, &Leaf::eax, "EAX"},        {0xd, 1, &Leaf::ecx, "ECX"},
    {0x40000001, 0, &Leaf::eax, "EAX"}, {0x80000001, 0, &Leaf::ecx, "ECX"},
    {0x80000001, 0, &Leaf::edx, "EDX"}, {0x80000007, 0, &Leaf::edx, "EDX"},
    {0x80000008, 0, &Leaf::ebx, "EBX"}, {0x80000021, 0, &Leaf::eax, "EAX"},
};

Cpuid describe_vcpu(Cpuid supported, Topology topology, unsigned index) {
  const std::string vendor = vendor_of(supported);
  const Place place{.id = index,
                    .count = topology.vcpu_count,
                    .threads = topology.smt && topology.vcpu_count > 1 ? 2U : 1U,
                    .is_amd = vendor == "AuthenticAMD" || vendor == "HygonGenuine"};
  const bool has_amd_topology = place.is_amd && find(supported, amd_topology).function != 0;
  for (Leaf& leaf : supported) {
    set_fixed_features(leaf);
    describe_place(leaf, place);
    if (leaf.function == extended_features && has_amd_topology) set_bit(leaf.ecx, 22, true);
  }
  replace_topology_leaf(supported, topology_v1, place);
  replace_topology_leaf(supported, topology_v2, place);
  return supported;
}

}  // namespace

Cpuid guest_cpuid(Cpuid supported, Topology topology, unsigned index) {
  return describe_vcpu(allowed_features(std::move(supported)), topology, index);
}

Result<> check_cpu_features(const Cpuid& saved, const Cpuid& supported, Topology topology) {
  const Cpuid offered = describe_vcpu(supported, topology, 0);
  if (vendor_of(saved) != vendor_of(offered)) {
    return fail("the snapshot was made on a CPU from {}, and this one is from {}", vendor_of(saved),
                vendor_of(offered));
  }
  for (const auto& [function, index, word, name] : feature_words) {
    const std::uint32_t missing =
        find(saved, function, index).*word & ~(find(offered, function, index).*word);
    if (missing == 0) continue;
    return fail("this CPU lacks a feature that the snapshot uses: CPUID leaf {:#x}, subleaf {}, {} bit {}",
                function, index, name, std::countr_zero(missing));
  }
  return {};
}

}  // namespace mayfly::vmm
