// Checked slices of guest memory, used as one run of bytes however the driver split it.
#pragma once

#include <sys/uio.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "lib/base/bytes.h"

namespace mayfly::devices {

class Buffers {
 public:
  void clear();
  void append(std::span<char> slice);

  // What has not been consumed yet.
  std::size_t size() const { return size_; }
  std::span<iovec> slices() { return std::span(slices_).subspan(first_); }

  // These consume from the front, as much as there is, and return how much that was.
  std::size_t read(std::span<char> into);
  std::size_t write(std::string_view bytes);
  std::size_t skip(std::size_t count);

  // Keeps at most the first `size` bytes.
  void truncate(std::size_t size);

  // Consumes a T and returns a copy, so that the guest cannot change a field between its check and its use.
  // Empty if too few bytes are left.
  template <typename T>
  std::optional<T> take() {
    T value{};
    if (read(writable_bytes_of(value)) != sizeof value) return std::nullopt;
    return value;
  }

 private:
  std::span<char> consume_slice(std::size_t most);

  std::vector<iovec> slices_;  // none is empty from first_ on
  std::size_t first_ = 0;
  std::size_t size_ = 0;
};

}  // namespace mayfly::devices
