#include "devices/buffers.h"

#include <algorithm>
#include <cstring>

namespace mayfly::devices {

void Buffers::clear() {
  pieces_.clear();
  first_ = 0;
  size_ = 0;
}

void Buffers::append(std::span<char> piece) {
  if (piece.empty()) return;
  pieces_.push_back({piece.data(), piece.size()});
  size_ += piece.size();
}

std::span<char> Buffers::consume_piece(std::size_t most) {
  iovec& piece = pieces_[first_];
  const std::span front(static_cast<char*>(piece.iov_base), std::min(most, piece.iov_len));
  piece = {front.data() + front.size(), piece.iov_len - front.size()};
  if (piece.iov_len == 0) ++first_;
  size_ -= front.size();
  return front;
}

std::size_t Buffers::read(std::span<char> into) {
  const std::size_t total = std::min(into.size(), size_);
  for (std::size_t done = 0; done < total;) {
    const auto piece = consume_piece(total - done);
    std::memcpy(into.data() + done, piece.data(), piece.size());
    done += piece.size();
  }
  return total;
}

std::size_t Buffers::write(std::string_view bytes) {
  const std::size_t total = std::min(bytes.size(), size_);
  for (std::size_t done = 0; done < total;) {
    const auto piece = consume_piece(total - done);
    std::memcpy(piece.data(), bytes.data() + done, piece.size());
    done += piece.size();
  }
  return total;
}

std::size_t Buffers::skip(std::size_t count) {
  const std::size_t total = std::min(count, size_);
  for (std::size_t done = 0; done < total;) done += consume_piece(total - done).size();
  return total;
}

void Buffers::truncate(std::size_t size) {
  while (size_ > size) {
    iovec& last = pieces_.back();
    const std::size_t cut = std::min(last.iov_len, size_ - size);
    last.iov_len -= cut;
    size_ -= cut;
    if (last.iov_len == 0) pieces_.pop_back();
  }
}

}  // namespace mayfly::devices
