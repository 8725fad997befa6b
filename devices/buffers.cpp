#include "devices/buffers.h"

#include <algorithm>
#include <cstring>

namespace mayfly::devices {

void Buffers::clear() {
  slices_.clear();
  first_ = 0;
  size_ = 0;
}

void Buffers::append(std::span<char> slice) {
  if (slice.empty()) return;
  slices_.push_back({slice.data(), slice.size()});
  size_ += slice.size();
}

std::span<char> Buffers::consume_slice(std::size_t most) {
  iovec& slice = slices_[first_];
  const std::span front(static_cast<char*>(slice.iov_base), std::min(most, slice.iov_len));
  slice = {front.data() + front.size(), slice.iov_len - front.size()};
  if (slice.iov_len == 0) ++first_;
  size_ -= front.size();
  return front;
}

std::size_t Buffers::read(std::span<char> into) {
  const std::size_t total = std::min(into.size(), size_);
  for (std::size_t done = 0; done < total;) {
    const auto slice = consume_slice(total - done);
    std::memcpy(into.data() + done, slice.data(), slice.size());
    done += slice.size();
  }
  return total;
}

std::size_t Buffers::write(std::string_view bytes) {
  const std::size_t total = std::min(bytes.size(), size_);
  for (std::size_t done = 0; done < total;) {
    const auto slice = consume_slice(total - done);
    std::memcpy(slice.data(), bytes.data() + done, slice.size());
    done += slice.size();
  }
  return total;
}

std::size_t Buffers::skip(std::size_t count) {
  const std::size_t total = std::min(count, size_);
  for (std::size_t done = 0; done < total;) done += consume_slice(total - done).size();
  return total;
}

void Buffers::truncate(std::size_t size) {
  while (size_ > size) {
    iovec& last = slices_.back();
    const std::size_t cut = std::min(last.iov_len, size_ - size);
    last.iov_len -= cut;
    size_ -= cut;
    if (last.iov_len == 0) slices_.pop_back();
  }
}

}  // namespace mayfly::devices
