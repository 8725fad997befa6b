#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "snapshot/state_file.h"
#include "tests/unit/checks.h"
#include "vmm/vm_state.h"

namespace mayfly::vmm {
namespace {

std::string version_1() { return must(read_file(FIXTURES "/vmm-state-v1.bin")); }

TEST_CASE("a state file of version 1 is read") {
  const VmState state = must(decode_state(version_1()));
  CHECK(state.config.machine.mem_size_mib == 64);
  CHECK(state.config.drives.at(0).id == "data");
  CHECK(state.config.interfaces.at(0).options.mtu == 1400);
  REQUIRE(state.vcpus.size() == 2);
  for (unsigned index = 0; index < 2; ++index) {
    const VcpuState::Registers& registers = state.vcpus[index].registers;
    CHECK((registers.general.rip >> 32) == UINT32_MAX);  // idle, in the kernel
    CHECK(registers.special.cs.l == 1);
    CHECK((registers.special.apic_base >> 8 & 1) == (index == 0));  // the boot processor
  }
  std::vector<std::uint32_t> types;
  types.reserve(state.board.virtio.size());
  for (const auto& device : state.board.virtio) types.push_back(device.type);
  CHECK(types == std::vector<std::uint32_t>{2, 1, 19, 4});  // block, net, vsock, entropy
}

TEST_CASE("what is written under version 1's number is version 1") {
  CHECK((encode_state(must(decode_state(version_1()))) == version_1()) == (snapshot::format_version == 1));
}

TEST_CASE("a state file is refused wherever it is cut or damaged") {
  std::string file = version_1();
  for (std::size_t at = 0; at < file.size(); at += at < 64 ? 1 : 61) {
    CAPTURE(at);
    CHECK(fails_with(decode_state(std::string_view(file).substr(0, at)), "truncated"));
    file[at] ^= 1;
    CHECK(!decode_state(file));
    file[at] ^= 1;
  }
  CHECK(fails_with(decode_state(file + '\0'), "corrupt"));
}

TEST_CASE("a state that does not fit its configuration is refused") {
  VmState state = must(decode_state(version_1()));
  SUBCASE("too few vCPUs") { state.vcpus.pop_back(); }
  SUBCASE("too many for any VM") { state.vcpus.resize(max_vcpus + 1); }
  SUBCASE("too few devices") { state.board.virtio.pop_back(); }
  CHECK(fails_with(decode_state(encode_state(state)), "corrupt"));
}

TEST_CASE("a memory file has holes for zero pages, and a clone never writes to it") {
  constexpr std::size_t size = 8 << 20;
  std::string ram(size, '\0');
  for (const std::size_t at : {std::size_t{4095}, std::size_t{4096}, size / 2 + 1, size - 1}) ram[at] = 1;
  ram.replace(1 << 20, 4096, 4096, 'x');
  const TempFolder folder;
  const Fd file = must(open_file(folder / "memory", O_RDWR | O_CREAT));
  must(snapshot::write_memory_file(file.get(), ram));
  struct stat status {};
  REQUIRE(::fstat(file.get(), &status) == 0);
  CHECK(status.st_blocks * 512 < 1 << 20);

  const auto clone = must(snapshot::Mapping::copy_on_write(file.get(), size));
  CHECK(std::ranges::equal(clone.bytes(), ram));
  clone.bytes()[0] = 1;
  CHECK((must(read_file(folder / "memory", size)) == ram));
}

std::size_t stored_size(const Fd& file) {
  struct stat status {};
  REQUIRE(::fstat(file.get(), &status) == 0);
  return status.st_blocks * 512;
}

TEST_CASE("a clone that writes all its memory adds nothing to a memory file on tmpfs") {
  constexpr std::size_t size = 4 << 20, page = 4096;
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    std::string ram(size, '\0');
    for (unsigned count = seed * seed; count > 0; --count) ram[random() % size] = 1;
    const Fd file(::memfd_create("memory", MFD_CLOEXEC));
    must(snapshot::write_memory_file(file.get(), ram));
    const std::size_t before = stored_size(file);
    const auto clone = must(snapshot::Mapping::copy_on_write(file.get(), size));
    CHECK(std::string_view(clone.bytes().data(), size).compare(ram) == 0);
    for (std::size_t at = 0; at < size; at += page) clone.bytes()[at] = 2;
    CHECK(stored_size(file) == before);
  }
}

TEST_CASE("a memory file with more runs of data than a process may have mappings loads whole") {
  constexpr std::size_t runs = 34'000, stride = 17 * 4096;
  const Fd file(::memfd_create("memory", MFD_CLOEXEC));
  REQUIRE(::ftruncate(file.get(), runs * stride) == 0);
  for (std::size_t run = 0; run < runs; ++run) must(write_all_at(file.get(), "x", run * stride));
  const auto clone = must(snapshot::Mapping::copy_on_write(file.get(), runs * stride));
  for (const std::size_t run : {std::size_t{0}, std::size_t{8191}, std::size_t{8192}, runs - 1})
    CHECK(clone.bytes()[run * stride] == 'x');
}

}  // namespace
}  // namespace mayfly::vmm
