// The files that a VM starts from: a kernel, and a snapshot's state.
#include <asm/bootparam.h>
#include <elf.h>

#include "devices/rng.h"
#include "snapshot/state_file.h"
#include "tests/fuzz/target.h"
#include "tests/unit/devices/driver.h"
#include "vmm/boot.h"
#include "vmm/layout.h"
#include "vmm/vm_state.h"

namespace mayfly::fuzz {
namespace {

using namespace vmm;

enum File : std::uint8_t { kernel, state_fields, whole_state, file_count };

constexpr std::string_view state_magic = "MAYFLYVM";
constexpr std::size_t state_header_size = state_magic.size() + 12;

void load_kernel(Input& input) {
  static std::vector<char> ram(layout::reserved_end + 0x10000);
  const std::string initrd(input.take<std::uint16_t>(), 'i');
  const std::string_view image = input.rest();
  const Backings backings{.kernel = {file_of(image), image.size()},
                          .initrd = {file_of(initrd), initrd.size()}};
  const VmConfig config{.boot_source = BootSource{"kernel", "initrd"}};
  const auto entry = load_linux(devices::GuestMemory(ram), config, backings);
  EXPECT(!entry || (*entry >= layout::reserved_end && *entry < ram.size()));
}

void load_state(std::string_view file) {
  const auto state = decode_state(file);
  if (!state) return;
  const std::string again = encode_state(*state);
  EXPECT(encode_state(decode_state(again).value()) == again);
  (void)check_cpu_features(state->vcpus[0].cpuid, state->vcpus.back().cpuid, {});
  if (state->board.virtio.empty()) return;
  devices::Driver driver(std::make_unique<devices::Rng>(), 0x8000);
  if (driver.transport().restore(state->board.virtio.back())) driver.settle(2);
}

// No mutation would get past the checksum.
std::string with_header(std::string_view fields) {
  const auto size = static_cast<std::uint32_t>(fields.size());
  return std::string(state_magic) +
         pack(snapshot::format_version, size, snapshot::crc32(fields)).append(fields);
}

std::string elf_kernel() {
  Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
                    .e_machine = EM_X86_64,
                    .e_entry = layout::reserved_end,
                    .e_phoff = sizeof(Elf64_Ehdr),
                    .e_phentsize = sizeof(Elf64_Phdr),
                    .e_phnum = 2};
  const Elf64_Phdr code{.p_type = PT_LOAD, .p_paddr = layout::reserved_end, .p_filesz = 64, .p_memsz = 4096};
  return pack(header, code, Elf64_Phdr{.p_type = PT_NOTE});
}

std::string bzimage() {
  const setup_header header{.setup_sects = 1,
                            .syssize = 33,
                            .header = 0x53726448,
                            .version = 0x20f,
                            .initrd_addr_max = INT32_MAX,
                            .xloadflags = XLF_KERNEL_64,
                            .pref_address = layout::reserved_end,
                            .init_size = 4096};
  std::string file = std::string(offsetof(boot_params, hdr), '\0') + pack(header);
  file.resize(1024 + 33 * 16);
  return file;
}

std::string saved_vm() {
  devices::Driver driver(std::make_unique<devices::Rng>(), 0x8000);
  driver.start();
  VmState state{.config = {.drives = {{"root", "disk"}}, .entropy = true}, .stamp = "stamp"};
  state.vcpus = {{.xsave = "xsave", .cpuid = {{.function = 1, .ecx = 1}}, .msrs = {{.index = 0x10}}}};
  state.board.virtio = {{}, driver.transport().save()};
  return encode_state(state);
}

}  // namespace

void run(Input input) {
  switch (input.byte() % file_count) {
    case kernel: return load_kernel(input);
    case state_fields: return load_state(with_header(input.rest()));
    default: return load_state(input.rest());
  }
}

std::vector<std::string> seeds() {
  const std::string state = saved_vm();
  EXPECT(with_header(state.substr(state_header_size)) == state);
  const std::uint16_t initrd_size = 100;
  return {pack(kernel, initrd_size) + elf_kernel(), pack(kernel, initrd_size) + bzimage(),
          pack(state_fields) + state.substr(state_header_size), pack(whole_state) + state};
}

}  // namespace mayfly::fuzz
