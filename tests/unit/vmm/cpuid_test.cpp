#include <bit>

#include "tests/unit/checks.h"
#include "vmm/guest_cpuid.h"

namespace mayfly::vmm {
namespace {

constexpr std::uint32_t all = UINT32_MAX;

// A large Intel host with every feature: leaf 4 has a first-level and a third-level cache.
Cpuid intel_host() {
  return {{0, 0, 0, 0x1f, 0x756e6547, 0x6c65746e, 0x49656e69},
          {1, 0, 0, 0x806f8, 0x77800800, all, all},
          {4, 0, 1, 0xfc004121},
          {4, 1, 1, 0xfc1fc163},
          {7, 0, 1, 0, all, all, all},
          {0xa, 0, 0, all, all, all, all},
          {0xb, 0, 1},
          {0x1f, 0, 1}};
}

kvm_cpuid_entry2& leaf(Cpuid& cpuid, std::uint32_t function, std::uint32_t index = 0) {
  const auto found = std::ranges::find_if(
      cpuid, [&](const kvm_cpuid_entry2& each) { return each.function == function && each.index == index; });
  REQUIRE(found != cpuid.end());
  return *found;
}

// As Intel's SDM has a guest work it out: volume 3A, "Hierarchical Mapping of CPUID Extended Topology Leaf".
void check_place(Topology topology, unsigned index) {
  CAPTURE(topology.vcpu_count);
  const unsigned threads = topology.smt ? 2 : 1;
  Cpuid cpuid = guest_cpuid(intel_host(), topology, index);
  CHECK((leaf(cpuid, 1).ebx >> 24) == index);
  CHECK((leaf(cpuid, 1).ebx >> 16 & 0xff) == std::bit_ceil(topology.vcpu_count));
  for (const std::uint32_t function : {0xb, 0x1f}) {
    const auto thread = leaf(cpuid, function, 0), core = leaf(cpuid, function, 1);
    CHECK((thread.edx >> thread.eax) == index / threads);
    CHECK((core.edx >> core.eax) == 0);
    CHECK(core.ebx == topology.vcpu_count);
    CHECK((leaf(cpuid, function, 2).ecx >> 8) == 0);
  }
  const auto sharers = [&](std::uint32_t cache) { return (leaf(cpuid, 4, cache).eax >> 14 & 0xfff) + 1; };
  CHECK(sharers(0) == threads);
  CHECK(sharers(1) == std::bit_ceil(topology.vcpu_count));
  CHECK((leaf(cpuid, 4).eax >> 26) + 1 == std::bit_ceil(topology.vcpu_count) / threads);
}

TEST_CASE("on Intel, every shape is one package") {
  for (unsigned count = 1; count <= 32; ++count) {
    for (unsigned index = 0; index < count; ++index) {
      check_place({count, false}, index);
      if (count % 2 == 0) check_place({count, true}, index);
    }
  }
}

TEST_CASE("on Intel, VMX and the performance counters are hidden") {
  Cpuid cpuid = guest_cpuid(intel_host(), {}, 0);
  CHECK((leaf(cpuid, 1).ecx & (1U << 5 | 1U << 15)) == 0);
  CHECK(std::ranges::count(cpuid, 0xaU, &kvm_cpuid_entry2::function) == 0);
}

TEST_CASE("on AMD, SVM and the performance counters are hidden") {
  constexpr std::uint32_t svm = 1U << 2, core_counters = 1U << 23;
  constexpr std::uint32_t svm_leaf = 0x8000000a, counters_leaf = 0x80000022;
  const Cpuid host{{0, 0, 0, 0x10, 0x68747541, 0x444d4163, 0x69746e65},
                   {0x80000001, 0, 0, all, all, all, all},
                   {svm_leaf, 0, 0, all, all, all, all},
                   {counters_leaf, 0, 0, all, all, all, all}};
  Cpuid cpuid = guest_cpuid(host, {}, 0);
  CHECK((leaf(cpuid, 0x80000001).ecx & (svm | core_counters)) == 0);
  for (const std::uint32_t function : {svm_leaf, counters_leaf})
    CHECK(std::ranges::count(cpuid, function, &kvm_cpuid_entry2::function) == 0);

  // A snapshot's features do not pass through the allow-list, so they have a check of their own.
  CHECK(check_cpu_features(cpuid, host, {}));
  for (const std::uint32_t feature : {svm, core_counters}) {
    Cpuid saved = cpuid;
    leaf(saved, 0x80000001).ecx |= feature;
    CHECK(fails_with(check_cpu_features(saved, host, {}), "leaf 0x80000001"));
  }
}

TEST_CASE("a snapshot moves to a CPU with more features, but not to one with fewer") {
  const Cpuid newer = intel_host();
  Cpuid older = newer;
  leaf(older, 7).ebx &= ~(1U << 16);
  CHECK(check_cpu_features(guest_cpuid(older, {}, 0), newer, {}));
  CHECK(fails_with(check_cpu_features(guest_cpuid(newer, {}, 0), older, {}),
                   "leaf 0x7, subleaf 0, EBX bit 16"));
}

}  // namespace
}  // namespace mayfly::vmm
