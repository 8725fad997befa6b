// The few terms of ACPI's machine language that describe our devices (ACPI 6.5, sections 20.2 and 6.4).
// Each function returns encoded bytes, and a list of terms is their concatenation.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace mayfly::vmm::aml {

std::string integer(std::uint32_t value);
std::string text(std::string_view value);
std::string package(const std::vector<std::string>& elements);

// A name has four characters.
std::string name(std::string_view name, const std::string& value);
std::string scope(std::string_view name, const std::string& terms);
std::string device(std::string_view name, const std::string& terms);
std::string method(std::string_view name, int argument_count, const std::string& terms);
std::string notify(std::string_view name, std::uint32_t value);

// A _CRS object, and the descriptors that go in it.
std::string resources(const std::string& descriptors);
std::string io_ports(std::uint16_t first, std::uint8_t count);
std::string memory_range(std::uint32_t start, std::uint32_t size);
std::string edge_interrupt(std::uint32_t line);

}  // namespace mayfly::vmm::aml
