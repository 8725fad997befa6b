#include "snapshot/state_file.h"

#include <array>

namespace mayfly::snapshot {
namespace {

constexpr std::string_view magic = "MAYFLYVM";

// After the magic. This much stays the same in every version.
struct Header {
  std::uint32_t version;
  std::uint32_t size;  // of the fields
  std::uint32_t checksum;
};

constexpr auto crc_table = [] {
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    std::uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0xedb88320 : 0);
    table[byte] = crc;
  }
  return table;
}();

}  // namespace

std::uint32_t crc32(std::string_view bytes) {
  std::uint32_t crc = UINT32_MAX;
  for (const char byte : bytes) crc = (crc >> 8) ^ crc_table[(crc ^ byte) & 0xff];
  return ~crc;
}

void Writer::field(const std::string& text) {
  field(static_cast<std::uint32_t>(text.size()));
  fields_ += text;
}

std::string Writer::finish() const {
  const Header header{format_version, static_cast<std::uint32_t>(fields_.size()), crc32(fields_)};
  return std::string(magic).append(bytes_of(header)).append(fields_);
}

Result<Reader> Reader::open(std::string_view file) {
  if (!magic.starts_with(file.substr(0, magic.size()))) return fail("it is not a Mayfly state file");
  Reader reader(file);
  Header header{};
  reader.take(magic.size());
  reader.field(header);
  if (header.version > format_version) {
    return fail("the state file is newer than this program: its version is {}, and the latest known is {}",
                header.version, format_version);
  }
  if (reader.has_fault_ || reader.rest_.size() < header.size) return fail("the state file is truncated");
  if (header.version == 0 || reader.rest_.size() > header.size || crc32(reader.rest_) != header.checksum) {
    return fail("the state file is corrupt: it does not match its header");
  }
  return reader;
}

std::string_view Reader::take(std::size_t size) {
  has_fault_ |= size > rest_.size();
  if (has_fault_) return {};
  return std::exchange(rest_, rest_.substr(size)).substr(0, size);
}

std::size_t Reader::count(std::size_t most) {
  std::uint32_t value = 0;
  field(value);
  has_fault_ |= value > most;
  return has_fault_ ? 0 : value;
}

Result<> Reader::finish() const {
  if (has_fault_ || !rest_.empty()) return fail("the state file is corrupt: its fields do not fit its size");
  return {};
}

}  // namespace mayfly::snapshot
