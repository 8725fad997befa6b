// Where things are in the guest's address space, port space and interrupt lines.
// Snapshots depend on all of it: a value here never changes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mayfly::vmm::layout {

// For booting only. The kernel reuses this memory.
inline constexpr std::uint64_t gdt = 0x500;
inline constexpr std::uint64_t boot_params = 0x7000;
inline constexpr std::uint64_t boot_stack_top = 0x9000;
inline constexpr std::uint64_t page_tables = 0x9000;  // six pages
inline constexpr std::uint64_t command_line = 0x20000;

// Reserved in the memory map.
inline constexpr std::uint64_t reserved_start = 0x9f000;
inline constexpr std::uint64_t generation_id = 0xdf000;
inline constexpr std::uint64_t snapshot_stamp = 0xdf010;  // ties a memory file to its state file
inline constexpr std::size_t id_size = 16;                // of both
inline constexpr std::uint64_t keyboard_state = 0xdf020;  // as it was at the last snapshot
inline constexpr std::uint64_t acpi_tables = 0xe0000;
inline constexpr std::uint64_t reserved_end = 0x100000;

// In the MMIO hole.
inline constexpr std::uint64_t virtio_base = 0xd0000000;
inline constexpr std::uint64_t virtio_size = 0x1000;
inline constexpr std::uint32_t io_apic = 0xfec00000;
inline constexpr std::uint32_t local_apic = 0xfee00000;
inline constexpr std::uint64_t intel_tss = 0xfffbd000;

inline constexpr std::uint16_t keyboard_port = 0x60;
inline constexpr std::uint16_t reset_port = 0x64;  // the i8042's command port
inline constexpr std::uint8_t reset_command = 0xfe;
inline constexpr std::uint16_t serial_port = 0x3f8;
inline constexpr std::uint16_t panic_port = 0x505;
inline constexpr std::uint16_t sleep_port = 0x600;
inline constexpr std::uint8_t sleep_type_off = 5;

inline constexpr std::uint32_t keyboard_irq = 1;
inline constexpr std::uint32_t serial_irq = 4;
inline constexpr std::uint32_t generation_irq = 5;
inline constexpr std::uint32_t first_virtio_irq = 6;
inline constexpr std::size_t max_virtio_devices = 24 - first_virtio_irq;  // the IOAPIC has 24 pins

constexpr std::uint64_t virtio_address(std::size_t slot) { return virtio_base + slot * virtio_size; }
constexpr std::uint32_t virtio_irq(std::size_t slot) {
  return first_virtio_irq + static_cast<std::uint32_t>(slot);
}

}  // namespace mayfly::vmm::layout
