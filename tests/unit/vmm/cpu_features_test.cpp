// The allow-list, on hosts that no emulator here can be. Their feature words follow the vendors' manuals and
// the masks in Linux's arch/x86/kvm/cpuid.c; they were not read from such machines.

#include <cstring>
#include <set>

#include "tests/unit/checks.h"
#include "vmm/guest_cpuid.h"

namespace mayfly::vmm {
namespace {

using Leaf = kvm_cpuid_entry2;
constexpr std::uint32_t all = UINT32_MAX;

struct Feature {
  const char* name;
  std::uint32_t function;
  std::uint32_t index;
  std::uint32_t Leaf::*word;
  int bit;
};

constexpr Feature sse4_2{"SSE4.2", 1, 0, &Leaf::ecx, 20}, cx16{"CMPXCHG16B", 1, 0, &Leaf::ecx, 13},
    xsave{"XSAVE", 1, 0, &Leaf::ecx, 26}, avx{"AVX", 1, 0, &Leaf::ecx, 28}, avx2{"AVX2", 7, 0, &Leaf::ebx, 5},
    avx512{"AVX-512", 7, 0, &Leaf::ebx, 16}, pku{"PKU", 7, 0, &Leaf::ecx, 3},
    avx_vnni{"AVX-VNNI", 7, 1, &Leaf::eax, 4}, long_mode{"long mode", 0x80000001, 0, &Leaf::edx, 29},
    kvmclock{"kvmclock", 0x40000001, 0, &Leaf::eax, 3}, vmx{"VMX", 1, 0, &Leaf::ecx, 5},
    waitpkg{"WAITPKG", 7, 0, &Leaf::ecx, 5};

constexpr Feature never_offered[] = {
    vmx,
    waitpkg,
    {"MONITOR", 1, 0, &Leaf::ecx, 3},
    {"SGX", 7, 0, &Leaf::ebx, 2},
    {"RTM", 7, 0, &Leaf::ebx, 11},
    {"MPX", 7, 0, &Leaf::ebx, 14},
    {"shadow stacks", 7, 0, &Leaf::ecx, 7},
    {"hybrid", 7, 0, &Leaf::edx, 15},
    {"AMX-BF16", 7, 0, &Leaf::edx, 22},
    {"AMX-TILE", 7, 0, &Leaf::edx, 24},
    {"AMX-INT8", 7, 0, &Leaf::edx, 25},
    {"FRED", 7, 1, &Leaf::eax, 17},
    {"APX", 7, 1, &Leaf::edx, 21},
    {"XTILE_CFG", 0xd, 0, &Leaf::eax, 17},
    {"XFD", 0xd, 1, &Leaf::eax, 4},
    {"the old kvmclock", 0x40000001, 0, &Leaf::eax, 0},
    {"asynchronous page faults", 0x40000001, 0, &Leaf::eax, 4},
    {"SVM", 0x80000001, 0, &Leaf::ecx, 2},
    {"MONITORX", 0x80000001, 0, &Leaf::ecx, 29},
    {"an invariant TSC", 0x80000007, 0, &Leaf::edx, 8},
};

Leaf find(const Cpuid& cpuid, std::uint32_t function, std::uint32_t index = 0) {
  const auto found = std::ranges::find_if(
      cpuid, [&](const Leaf& leaf) { return leaf.function == function && leaf.index == index; });
  return found == cpuid.end() ? Leaf{} : *found;
}

bool has(const Cpuid& cpuid, const Feature& feature) {
  return (find(cpuid, feature.function, feature.index).*feature.word >> feature.bit & 1) != 0;
}

Cpuid with_kvm(Cpuid cpuid) {
  cpuid.push_back({0x40000000, 0, 0, 0x40000001, 0x4b4d564b, 0x564b4d56, 0x4d});
  cpuid.push_back({0x40000001, 0, 0, 0x01007efb});
  cpuid.push_back({0x80000007, 0, 0, 0, 0, 0, 0x100});
  return cpuid;
}

Leaf intel(std::uint32_t last_leaf) { return {0, 0, 0, last_leaf, 0x756e6547, 0x6c65746e, 0x49656e69}; }

// Linux 6.1 lists XTILE_CFG, bit 17 of leaf 0xd, without XTILE_DATA, bit 18.
Cpuid sapphire_rapids() {
  return with_kvm({intel(0x1f),
                   {1, 0, 0, 0x806f8, 0x00800800, 0xf7fab223, 0x0f8bfbff},
                   {7, 0, 1, 1, 0xf1bf2ffb, 0x1b415f6e, 0xafc14410},
                   {7, 1, 1, 0x30},
                   {0xd, 0, 1, 0x202e7, 0xb00, 0xb00},
                   {0xd, 1, 1, 0x1f, 0x9c8},
                   {0xd, 2, 1, 0x100, 0x240},
                   {0xd, 5, 1, 0x40, 0x440},
                   {0xd, 6, 1, 0x200, 0x480},
                   {0xd, 7, 1, 0x400, 0x680},
                   {0xd, 9, 1, 8, 0xa80},
                   {0xd, 17, 1, 0x40, 0xac0, 2},
                   {0x1d, 0, 1, 1},
                   {0x1d, 1, 1, 0x04002000, 0x80040, 0x10},
                   {0x1e, 0, 1, 0, 0x4010},
                   {0x80000001, 0, 0, 0, 0, 0x121, 0x2c100800}});
}

// AMD packs the XSAVE area more tightly than Intel does.
Cpuid zen_4() {
  return with_kvm({{0, 0, 0, 0x10, 0x68747541, 0x444d4163, 0x69746e65},
                   {1, 0, 0, 0xa10f11, 0x00800800, 0xf7fa3203, 0x078bfbff},
                   {7, 0, 1, 1, 0xf1bf07ab, 0x00415f4e, 0xbc000010},
                   {7, 1, 1, 0x20},
                   {0xd, 0, 1, 0x2e7, 0x988, 0x988},
                   {0xd, 1, 1, 0xf, 0x988},
                   {0xd, 2, 1, 0x100, 0x240},
                   {0xd, 5, 1, 0x40, 0x340},
                   {0xd, 6, 1, 0x200, 0x380},
                   {0xd, 7, 1, 0x400, 0x580},
                   {0xd, 9, 1, 8, 0x980},
                   {0x80000001, 0, 0, 0xa10f11, 0x40000000, 0x00c003f7, 0x2fd3fbff},
                   {0x8000000a, 0, 0, 1, 8, 0, 0x1001947b},
                   {0x8000001e},
                   {0x8000001f, 0, 0, 0x40a, 0x33}});
}

// Alder Lake. The hybrid bit and leaf 0x1a, which names the kind of core, are as the CPU itself has them.
Cpuid hybrid_laptop(std::uint32_t kind_of_core) {
  return with_kvm({intel(0x1f),
                   {1, 0, 0, 0x906a3, 0x00800800, 0xf7fab223, 0x0f8bfbff},
                   {7, 0, 1, 2, 0x219c27eb, 0x184007ac, 0xbc00c410},
                   {7, 1, 1, 0x810},
                   {0xd, 0, 1, 0x207, 0xa88, 0xa88},
                   {0xd, 1, 1, 0xf, 0x348, 0x1800},
                   {0xd, 2, 1, 0x100, 0x240},
                   {0xd, 9, 1, 8, 0xa80},
                   {0xd, 11, 1, 0x10, 0, 1},
                   {0xd, 12, 1, 0x18, 0, 1},
                   {0x1a, 0, 0, kind_of_core << 24 | 1},
                   {0x80000001, 0, 0, 0, 0, 0x121, 0x2c100800}});
}

// Arrandale, which has no XSAVE.
Cpuid westmere() {
  return with_kvm({intel(0xb),
                   {1, 0, 0, 0x20652, 0x00100800, 0x82b8a223, 0x0f8bfbff},
                   {7, 0, 1, 0, 2},
                   {0x80000001, 0, 0, 0, 0, 1, 0x28100800}});
}

// It has every leaf and every bit, whatever they may come to mean.
Cpuid future_host() {
  Cpuid cpuid;
  for (const std::uint32_t range : {0U, 0x40000000U, 0x80000000U}) {
    for (std::uint32_t function = range; function < range + 0x40; ++function) {
      for (std::uint32_t index = 0; index < (function == 7 || function == 0xd ? 64 : 1); ++index)
        cpuid.push_back({function, index, 0, all, all, all, all});
    }
  }
  return cpuid;
}

// Linux turns on every component that leaf 0xd lists, and a snapshot must have room for them all.
void check_xsave(const Cpuid& guest, std::uint32_t components, std::uint32_t size) {
  CHECK(find(guest, 0xd).eax == components);
  CHECK(find(guest, 0xd).edx == 0);
  CHECK(find(guest, 0xd).ecx == size);
  CHECK((find(guest, 0xd, 1).ecx | find(guest, 0xd, 1).edx) == 0);
  for (std::uint32_t index = 2; index < 32; ++index)
    CHECK((find(guest, 0xd, index).eax != 0) == ((components >> index & 1) != 0));
}

Cpuid checked_guest(const Cpuid& host, std::initializer_list<Feature> wanted) {
  Cpuid guest = guest_cpuid(host, {}, 0);
  for (const Feature& feature : never_offered) CHECK_MESSAGE(!has(guest, feature), std::string(feature.name));
  for (const Feature& feature : wanted) CHECK_MESSAGE(has(guest, feature), std::string(feature.name));
  for (const Feature& feature : {sse4_2, cx16, long_mode, kvmclock}) CHECK(has(guest, feature));
  must(check_cpu_features(guest, host, {}));
  return guest;
}

TEST_CASE("Sapphire Rapids on Linux 6.1 offers AVX-512, and no part of AMX") {
  const Cpuid guest = checked_guest(sapphire_rapids(), {avx2, avx512, avx_vnni, pku});
  check_xsave(guest, 0x2e7, 0xa88);
  CHECK(find(guest, 0x1d, 1).eax == 0);
}

TEST_CASE("Zen 4 offers AVX-512 in its own layout, and neither SVM nor SEV") {
  const Cpuid guest = checked_guest(zen_4(), {avx2, avx512, pku});
  check_xsave(guest, 0x2e7, 0x988);
  CHECK((find(guest, 0x8000000a).edx | find(guest, 0x8000001f).eax) == 0);
}

TEST_CASE("a hybrid laptop's guest does not depend on the kind of core that started it") {
  const Cpuid large = checked_guest(hybrid_laptop(0x40), {avx2, avx_vnni});
  check_xsave(large, 0x207, 0xa88);
  CHECK(!has(large, avx512));
  CHECK(std::ranges::equal(large, guest_cpuid(hybrid_laptop(0x20), {}, 0),
                           [](const Leaf& a, const Leaf& b) { return std::memcmp(&a, &b, sizeof a) == 0; }));
}

TEST_CASE("a host without XSAVE offers nothing that needs it") {
  const Cpuid guest = checked_guest(westmere(), {});
  CHECK(!has(guest, xsave));
  CHECK(!has(guest, avx));
  check_xsave(guest, 0, 0);
}

TEST_CASE("nothing that a future host adds reaches a guest") {
  const Cpuid guest = checked_guest(future_host(), {avx512});
  CHECK(find(guest, 0xd).eax == 0x2e7);
  CHECK((find(guest, 7, 1).ebx | find(guest, 7, 1).ecx | find(guest, 7, 3).edx) == 0);
  std::set<std::uint32_t> basic_leaves;
  for (const Leaf& leaf : guest) {
    if (leaf.function < 0x40000000) basic_leaves.insert(leaf.function);
  }
  CHECK(basic_leaves == std::set<std::uint32_t>{0, 1, 2, 4, 6, 7, 0xb, 0xd, 0x1f});
}

TEST_CASE("a snapshot from before the allow-list loads with its features, but never with VMX") {
  const Cpuid host = hybrid_laptop(0x40);
  Cpuid saved = guest_cpuid(host, {}, 0);
  const auto add = [&saved](const Feature& feature) {
    (*std::ranges::find(saved, feature.function, &Leaf::function)).*feature.word |= 1U << feature.bit;
  };
  add(waitpkg);
  saved.push_back(find(host, 0x80000007));
  CHECK(check_cpu_features(saved, host, {}));
  add(vmx);
  CHECK(fails_with(check_cpu_features(saved, host, {}), "leaf 0x1, subleaf 0, ECX bit 5"));
}

}  // namespace
}  // namespace mayfly::vmm
