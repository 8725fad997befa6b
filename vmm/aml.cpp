#include "vmm/aml.h"

#include "lib/base/bytes.h"

namespace mayfly::vmm::aml {
namespace {

template <typename... Values>
std::string pack(Values... values) {
  return (std::string() += ... += bytes_of(values));
}

// Section 20.2.4: the length counts its own bytes, and its first byte says how many more there are.
std::string with_length(const std::string& contents) {
  if (contents.size() < 63) return static_cast<char>(contents.size() + 1) + contents;
  const int extra = contents.size() + 2 < (1 << 12) ? 1 : 2;
  const std::size_t length = contents.size() + 1 + extra;
  std::string encoded(1, static_cast<char>(extra << 6 | (length & 0xf)));
  for (int i = 0; i < extra; ++i) encoded += static_cast<char>(length >> (4 + 8 * i));
  return encoded + contents;
}

}  // namespace

std::string integer(std::uint32_t value) {
  return value <= UINT8_MAX ? pack('\x0a', static_cast<std::uint8_t>(value)) : pack('\x0c', value);
}

std::string text(std::string_view value) { return '\x0d' + std::string(value) + '\0'; }

std::string package(const std::vector<std::string>& elements) {
  std::string contents(1, static_cast<char>(elements.size()));
  for (const std::string& element : elements) contents += element;
  return '\x12' + with_length(contents);
}

std::string name(std::string_view name, const std::string& value) {
  return '\x08' + std::string(name) + value;
}

std::string scope(std::string_view name, const std::string& terms) {
  return '\x10' + with_length(std::string(name) + terms);
}

std::string device(std::string_view name, const std::string& terms) {
  return "\x5b\x82" + with_length(std::string(name) + terms);
}

std::string method(std::string_view name, int argument_count, const std::string& terms) {
  return '\x14' + with_length(std::string(name) + static_cast<char>(argument_count) + terms);
}

std::string notify(std::string_view name, std::uint32_t value) {
  return '\x86' + std::string(name) + integer(value);
}

std::string resources(const std::string& descriptors) {
  const std::string buffer = descriptors + pack('\x79', '\0');  // the end tag, with no checksum
  return name("_CRS", '\x11' + with_length(integer(static_cast<std::uint32_t>(buffer.size())) + buffer));
}

std::string io_ports(std::uint16_t first, std::uint8_t count) {
  constexpr char decodes_16_bits = 1, alignment = 1;
  return pack('\x47', decodes_16_bits, first, first, alignment, count);
}

std::string memory_range(std::uint32_t start, std::uint32_t size) {
  constexpr char writable = 1;
  return pack('\x86', std::uint16_t{9}, writable, start, size);
}

std::string edge_interrupt(std::uint32_t line) {
  constexpr char consumer_edge_active_high = 3, count = 1;
  return pack('\x89', std::uint16_t{6}, consumer_edge_active_high, count, line);
}

}  // namespace mayfly::vmm::aml
