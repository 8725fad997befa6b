#include "vmm/acpi.h"

#include <fmt/core.h>

#include <numeric>

#include "lib/base/bytes.h"
#include "vmm/aml.h"
#include "vmm/layout.h"

namespace mayfly::vmm {
namespace {

constexpr std::size_t header_size = 36;
constexpr std::size_t root_pointer_size = 36;
constexpr std::string_view oem = "MAYFLY";

void put(std::string& table, std::size_t offset, std::string_view bytes) {
  table.replace(offset, bytes.size(), bytes);
}

// The byte that makes these sum to zero.
char checksum(std::string_view bytes) {
  return static_cast<char>(-std::accumulate(bytes.begin(), bytes.end(), 0));
}

// ACPI 6.5, section 5.2.6.
std::string table(std::string_view signature, char revision, std::string_view body) {
  std::string bytes = std::string(header_size, '\0').append(body);
  put(bytes, 0, signature);
  put(bytes, 4, bytes_of(static_cast<std::uint32_t>(bytes.size())));
  bytes[8] = revision;
  put(bytes, 10, oem);
  put(bytes, 16, "MICROVM ");
  put(bytes, 28, "MFLY");
  bytes[9] = checksum(bytes);
  return bytes;
}

// Section 5.2.3.2: one byte of port space.
std::string port_register(std::uint64_t port) {
  constexpr char system_io = 1, bits = 8, byte_access = 1;
  return std::string{system_io, bits, 0, byte_access}.append(bytes_of(port));
}

// Section 5.2.9.
std::string fadt(std::uint64_t dsdt_address) {
  constexpr std::uint16_t no_vga = 1 << 2, no_msi = 1 << 3, no_cmos_clock = 1 << 5;
  constexpr std::uint32_t no_fixed_buttons = 3 << 4, has_reset_register = 1 << 10, hardware_reduced = 1 << 20;
  std::string bytes(276, '\0');
  put(bytes, 109, bytes_of(std::uint16_t{no_vga | no_msi | no_cmos_clock}));
  put(bytes, 112, bytes_of(no_fixed_buttons | has_reset_register | hardware_reduced));
  put(bytes, 116, port_register(layout::reset_port));
  put(bytes, 128, bytes_of(layout::reset_command));
  put(bytes, 140, bytes_of(dsdt_address));
  put(bytes, 244, port_register(layout::sleep_port));  // control
  put(bytes, 256, port_register(layout::sleep_port));  // status
  return table("FACP", 6, std::string_view(bytes).substr(header_size));
}

// Section 5.2.12. A vCPU's APIC ID is its index.
std::string madt(unsigned vcpu_count) {
  constexpr char local_apic = 0, io_apic = 1, enabled = 1;
  constexpr std::uint32_t zero = 0;
  std::string body = std::string(bytes_of(layout::local_apic)).append(bytes_of(zero));
  for (char id = 0; id < static_cast<char>(vcpu_count); ++id)
    body += {local_apic, 8, id, id, enabled, 0, 0, 0};
  body.append({io_apic, 12, 0, 0}).append(bytes_of(layout::io_apic)).append(bytes_of(zero));
  return table("APIC", 5, body);
}

std::string hardware(std::string_view name, std::string_view hardware_id, const std::string& terms) {
  return aml::device(name, aml::name("_HID", aml::text(hardware_id)) + terms);
}

std::string dsdt(std::size_t virtio_count) {
  using namespace aml;
  std::string devices = hardware(
      "COM1", "PNP0501", resources(io_ports(layout::serial_port, 8) + edge_interrupt(layout::serial_irq)));
  devices += hardware("KBD0", "PNP0303",
                      resources(io_ports(layout::keyboard_port, 1) + io_ports(layout::reset_port, 1) +
                                edge_interrupt(layout::keyboard_irq)));
  devices += hardware("PANC", "QEMU0001", resources(io_ports(layout::panic_port, 1)));

  // A new generation ID is announced through a generic event device.
  devices += hardware("VGEN", "VMGENCTR",
                      name("_CID", text("VM_Gen_Counter")) +
                          name("ADDR", package({integer(layout::generation_id), integer(0)})));
  devices +=
      hardware("GED0", "ACPI0013",
               resources(edge_interrupt(layout::generation_irq)) + method("_EVT", 1, notify("VGEN", 0x80)));

  // The guest finds them in this order, which is what names its disks.
  for (std::uint32_t slot = 0; slot < virtio_count; ++slot) {
    const auto address = static_cast<std::uint32_t>(layout::virtio_address(slot));
    devices += hardware(
        fmt::format("VR{:02}", slot), "LNRO0005",
        name("_UID", integer(slot)) + name("_CCA", integer(1)) +
            resources(memory_range(address, layout::virtio_size) + edge_interrupt(layout::virtio_irq(slot))));
  }
  return table("DSDT", 2, scope("_SB_", devices) + name("_S5_", package({integer(layout::sleep_type_off)})));
}

// Section 5.2.5.3.
std::string root_pointer(std::uint64_t xsdt_address) {
  std::string bytes(root_pointer_size, '\0');
  put(bytes, 0, "RSD PTR ");
  put(bytes, 9, oem);
  bytes[15] = 2;  // the revision
  put(bytes, 20, bytes_of(std::uint32_t{root_pointer_size}));
  put(bytes, 24, bytes_of(xsdt_address));
  bytes[8] = checksum(std::string_view(bytes).substr(0, 20));
  bytes[32] = checksum(bytes);
  return bytes;
}

}  // namespace

std::string acpi_tables(unsigned vcpu_count, std::size_t virtio_count) {
  std::string all(root_pointer_size, '\0');
  const auto place = [&all](const std::string& bytes) -> std::uint64_t {
    all.resize((all.size() + 15) / 16 * 16);
    all += bytes;
    return layout::acpi_tables + all.size() - bytes.size();
  };
  const std::uint64_t listed[] = {place(fadt(place(dsdt(virtio_count)))), place(madt(vcpu_count))};
  const std::uint64_t xsdt_address = place(table("XSDT", 1, bytes_of(listed)));
  put(all, 0, root_pointer(xsdt_address));
  return all;
}

}  // namespace mayfly::vmm
