// The state file: a header with a version and a checksum, then fields in a fixed order.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/base/result.h"

namespace mayfly::snapshot {

// Raise it with any change to the fields, go on reading the older ones, and add a test fixture.
inline constexpr std::uint32_t format_version = 1;

inline constexpr std::size_t max_state_file_size = 4 << 20;

// Writer and Reader take the same calls, so one function can list a structure's fields for both.
// A plain structure goes in as its little-endian bytes, a string or a vector with its count first.
class Writer {
 public:
  template <typename T>
  void field(const T& value) {
    fields_ += bytes_of(value);
  }
  void field(const std::string& text);

  template <typename T, typename Each>
  void list(const std::vector<T>& items, std::size_t /*most*/, const Each& each) {
    field(static_cast<std::uint32_t>(items.size()));
    for (const T& item : items) each(item);
  }

  // The whole file.
  std::string finish() const;

 private:
  std::string fields_;
};

class Reader {
 public:
  // Refuses a file that is truncated, corrupt or newer. It must outlive the reader.
  static Result<Reader> open(std::string_view file);

  // After a fault these change nothing, and finish() fails.
  template <typename T>
  void field(T& value) {
    take(sizeof value).copy(writable_bytes_of(value).data(), sizeof value);
  }
  void field(std::string& text) { text = take(count(max_state_file_size)); }

  template <typename T, typename Each>
  void list(std::vector<T>& items, std::size_t most, const Each& each) {
    items.resize(count(most));
    for (T& item : items) each(item);
  }

  Result<> finish() const;

 private:
  explicit Reader(std::string_view fields) : rest_(fields) {}
  std::string_view take(std::size_t size);
  std::size_t count(std::size_t most);

  std::string_view rest_;
  bool has_fault_ = false;
};

// The CRC-32 of zlib and Ethernet.
std::uint32_t crc32(std::string_view bytes);

}  // namespace mayfly::snapshot
