#include "vmm/boot.h"

#include <asm/bootparam.h>
#include <asm/processor-flags.h>
#include <elf.h>

#include "lib/base/extents.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "vmm/acpi.h"
#include "vmm/emulated_cpu.h"
#include "vmm/layout.h"

namespace mayfly::vmm {
namespace {

using devices::Disk;
using devices::GuestMemory;

constexpr std::string_view default_boot_args = "console=ttyS0 quiet pci=off";
constexpr std::size_t max_command_line_size = 2047;
constexpr std::uint32_t setup_header_magic = 0x53726448;  // "HdrS"

// The protocol fixes these selectors.
constexpr std::uint16_t code_selector = 0x10, data_selector = 0x18;
constexpr std::uint64_t gdt[] = {0, 0, 0x00af9b000000ffff, 0x00cf93000000ffff};

struct Kernel {
  std::uint64_t entry = 0;
  std::uint64_t end = 0;  // of the memory that it needs to start
  setup_header header{};
};

// For the fixed places in the first MiB, which every guest has.
void put(const GuestMemory& memory, std::uint64_t address, std::string_view bytes) {
  const auto room = memory.low().subspan(address, bytes.size());
  memory.note_write(std::as_bytes(room));
  bytes.copy(room.data(), room.size());
}

Result<std::span<char>> room_for_kernel(const GuestMemory& memory, std::uint64_t address,
                                        std::uint64_t size) {
  if (address < layout::reserved_end || address >= devices::mmio_hole_start) {
    return fail("it asks to be loaded at {:#x}, where no kernel can be", address);
  }
  const auto room = memory.slice(devices::GuestAddress{address}, size);
  if (!room)
    return fail("it does not fit in {} of memory; raise mem_size_mib", format_size(memory.low().size()));
  memory.note_write(std::as_bytes(*room));
  return *room;
}

Result<Kernel> load_elf(const GuestMemory& memory, const Disk& file, const Elf64_Ehdr& elf) {
  if (elf.e_ident[EI_CLASS] != ELFCLASS64 || elf.e_machine != EM_X86_64 ||
      elf.e_phentsize != sizeof(Elf64_Phdr)) {
    return fail("it is an ELF file, but not one for x86-64");
  }
  Kernel kernel{.entry = elf.e_entry};
  bool holds_entry = false;
  for (std::size_t i = 0; i < elf.e_phnum; ++i) {
    Elf64_Phdr segment{};
    TRY(read_at(file.file.get(), elf.e_phoff + i * sizeof segment, writable_bytes_of(segment)));
    if (segment.p_type != PT_LOAD || segment.p_memsz == 0) continue;
    const auto room =
        TRY(room_for_kernel(memory, segment.p_paddr, std::max(segment.p_memsz, segment.p_filesz)));
    TRY(read_at(file.file.get(), segment.p_offset, room.first(segment.p_filesz)));
    kernel.end = std::max(kernel.end, segment.p_paddr + room.size());
    holds_entry |= elf.e_entry - segment.p_paddr < segment.p_filesz;
  }
  if (!holds_entry) return fail("its entry point is not a physical address in it");
  kernel.header.boot_flag = 0xaa55;
  kernel.header.header = setup_header_magic;
  kernel.header.initrd_addr_max = INT32_MAX;
  return kernel;
}

Result<Kernel> load_bzimage(const GuestMemory& memory, const Disk& file, const setup_header& header) {
  if (header.version < 0x20c || (header.xloadflags & XLF_KERNEL_64) == 0) {
    return fail("it is a bzImage with no 64-bit entry point");
  }
  const std::uint64_t setup_size = ((header.setup_sects == 0 ? 4 : header.setup_sects) + 1) * 512;
  // The header counts 16-byte units, and rounds up.
  if (file.size <= setup_size || (file.size - setup_size + 15) / 16 < header.syssize) {
    return fail("the file is truncated");
  }
  const std::uint64_t size = file.size - setup_size;
  const std::uint64_t address = header.pref_address;
  const auto room = TRY(room_for_kernel(memory, address, std::max<std::uint64_t>(size, header.init_size)));
  TRY(read_at(file.file.get(), setup_size, room.first(size)));
  return Kernel{.entry = address + 0x200, .end = address + room.size(), .header = header};
}

Result<Kernel> load_kernel(const GuestMemory& memory, const Disk& file) {
  union {
    boot_params bzimage;
    Elf64_Ehdr elf;
  } start{};
  TRY(read_at(file.file.get(), 0, writable_bytes_of(start).first(std::min(file.size, sizeof start))));
  if (bytes_of(start).starts_with(ELFMAG)) return load_elf(memory, file, start.elf);
  if (start.bzimage.hdr.header == setup_header_magic) return load_bzimage(memory, file, start.bzimage.hdr);
  return fail("it is neither an ELF vmlinux nor a bzImage");
}

// Puts the initrd as high in memory as the kernel allows, so that the kernel does not unpack itself over it.
Result<> load_initrd(const GuestMemory& memory, const Disk& file, Kernel& kernel) {
  const std::uint64_t top = std::min(memory.low().size(), std::uint64_t{kernel.header.initrd_addr_max} + 1);
  const std::uint64_t address = (top - std::min(top, file.size)) / page_size * page_size;
  if (address < kernel.end) {
    return fail("its {} do not fit in memory beside the kernel; raise mem_size_mib", format_size(file.size));
  }
  kernel.header.ramdisk_image = static_cast<std::uint32_t>(address);
  kernel.header.ramdisk_size = static_cast<std::uint32_t>(file.size);
  const auto room = memory.low().subspan(address, file.size);
  memory.note_write(std::as_bytes(room));
  return read_at(file.file.get(), 0, room);
}

void put_boot_params(const GuestMemory& memory, const setup_header& header) {
  constexpr std::uint32_t ram = 1, reserved = 2;
  boot_params params{};
  params.hdr = header;
  params.hdr.type_of_loader = 0xff;  // one with no assigned number
  params.hdr.cmd_line_ptr = layout::command_line;
  params.acpi_rsdp_addr = layout::acpi_tables;
  const auto add = [&params](std::uint64_t start, std::uint64_t end, std::uint32_t type) {
    if (end > start) params.e820_table[params.e820_entries++] = {start, end - start, type};
  };
  add(0, layout::reserved_start, ram);
  add(layout::reserved_start, layout::reserved_end, reserved);
  add(layout::reserved_end, memory.low().size(), ram);
  add(devices::mmio_hole_end, devices::mmio_hole_end + memory.high().size(), ram);
  put(memory, layout::boot_params, bytes_of(params));
}

// Maps the first 4 GiB to themselves: one page for each of the top two levels, then four pages of 2 MiB
// entries.
void put_page_tables(const GuestMemory& memory) {
  constexpr std::uint64_t present_and_writable = 3, huge = 0x80;
  constexpr std::uint64_t pointers = layout::page_tables + page_size, directories = pointers + page_size;
  put(memory, layout::page_tables, bytes_of(pointers | present_and_writable));
  for (std::uint64_t i = 0; i < 4; ++i) {
    put(memory, pointers + 8 * i, bytes_of((directories + i * page_size) | present_and_writable));
  }
  for (std::uint64_t i = 0; i < 4 * GiB / (2 * MiB); ++i) {
    put(memory, directories + 8 * i, bytes_of(i * 2 * MiB | huge | present_and_writable));
  }
}

}  // namespace

std::string kernel_command_line(const VmConfig& config) {
  const std::string given = config.boot_source->boot_args.value_or(std::string(default_boot_args));
  const auto words = split(given, ' ');
  const bool says_how_to_panic =
      std::any_of(words.begin(), std::ranges::find(words, "--"),
                  [](std::string_view word) { return word.starts_with("panic="); });
  std::string ours(emulated_cpu_boot_args());
  if (!says_how_to_panic) ours += "panic=-1 ";
  if (!config.drives.empty() && config.drives[0].is_root_device) {
    const Drive& root = config.drives[0];
    ours += fmt::format("root={} {} ", root.partuuid ? "PARTUUID=" + *root.partuuid : "/dev/vda",
                        root.is_read_only ? "ro" : "rw");
  }
  return ours + given;
}

Result<std::uint64_t> load_linux(const GuestMemory& memory, const VmConfig& config,
                                 const Backings& backings) {
  const std::string command_line = kernel_command_line(config);
  if (command_line.size() > max_command_line_size) {
    return fail("boot_args: the kernel's command line would be longer than {} bytes", max_command_line_size);
  }
  auto kernel = load_kernel(memory, backings.kernel);
  if (!kernel)
    return in_context("cannot load the kernel " + config.boot_source->kernel_image_path, kernel.error());
  if (backings.initrd.size > 0) {
    const auto loaded = load_initrd(memory, backings.initrd, *kernel);
    if (!loaded)
      return in_context("cannot load the initrd " + *config.boot_source->initrd_path, loaded.error());
  }
  put(memory, layout::command_line, command_line);
  put(memory, layout::gdt, bytes_of(gdt));
  put(memory, layout::acpi_tables, acpi_tables(config.machine.vcpu_count, config.device_count()));
  put_page_tables(memory);
  put_boot_params(memory, kernel->header);
  return kernel->entry;
}

kvm_regs entry_registers(std::uint64_t entry) {
  return {
      .rsi = layout::boot_params, .rsp = layout::boot_stack_top, .rip = entry, .rflags = X86_EFLAGS_FIXED};
}

void enter_long_mode(kvm_sregs& registers) {
  constexpr std::uint64_t long_mode_enabled_and_active = 1 << 8 | 1 << 10;
  constexpr std::uint8_t code = 0xb, data = 0x3, busy_task = 0xb;
  registers.cs = {
      .limit = UINT32_MAX, .selector = code_selector, .type = code, .present = 1, .s = 1, .l = 1, .g = 1};
  registers.ds = {
      .limit = UINT32_MAX, .selector = data_selector, .type = data, .present = 1, .db = 1, .s = 1, .g = 1};
  registers.es = registers.fs = registers.gs = registers.ss = registers.ds;
  registers.tr = {.limit = 0x67, .type = busy_task, .present = 1};  // VT-x requires a task register
  registers.gdt = {.base = layout::gdt, .limit = sizeof gdt - 1};
  registers.idt = {};
  registers.cr0 = X86_CR0_PE | X86_CR0_ET | X86_CR0_NE | X86_CR0_PG;
  registers.cr3 = layout::page_tables;
  registers.cr4 = X86_CR4_PAE;
  registers.efer = long_mode_enabled_and_active;
}

}  // namespace mayfly::vmm
