// ACPI tables for a hardware-reduced machine: no PIC, PIT, RTC or PCI bus.
#pragma once

#include <cstddef>
#include <string>

namespace mayfly::vmm {

// The bytes that go at layout::acpi_tables, starting with the root pointer.
std::string acpi_tables(unsigned vcpu_count, std::size_t virtio_count);

}  // namespace mayfly::vmm
