#include "agent/output_tail.h"

#include <algorithm>

namespace mayfly::agent {

void OutputTail::add(bool is_error, std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t place = place_of(end_);
    const std::size_t count = std::min(bytes.size(), capacity_ - place);
    ring_.resize(std::max(ring_.size(), place + count));
    is_error_.resize(ring_.size());
    bytes.copy(&ring_[place], count);
    std::fill_n(is_error_.begin() + static_cast<std::ptrdiff_t>(place), count, is_error);
    bytes.remove_prefix(count);
    end_ += count;
  }
}

void OutputTail::forget() {
  origin_ = end_;
  std::string().swap(ring_);
  std::vector<bool>().swap(is_error_);
}

OutputTail::Chunk OutputTail::read(std::uint64_t offset, std::size_t most) const {
  offset = std::max(offset, end_ - ring_.size());
  if (offset >= end_) return {offset};
  const std::size_t place = place_of(offset);
  const std::size_t room = std::min({most, end_ - offset, capacity_ - place});
  std::size_t count = 0;
  while (count < room && is_error_[place + count] == is_error_[place]) ++count;
  return {offset, is_error_[place], ring_.substr(place, count)};
}

}  // namespace mayfly::agent
