#include "devices/written_pages.h"

#include <bit>

namespace mayfly::devices {

void WrittenPages::add(std::uint64_t start, std::uint64_t size) {
  if (size == 0) return;
  const std::lock_guard lock(mutex_);
  const std::uint64_t end = (start + size + page_size - 1) / page_size;
  for (std::uint64_t page = start / page_size, count = 0; page < end; page += count) {
    count = std::min(64 - page % 64, end - page);
    chunks_[page / chunk_pages][page % chunk_pages / 64] |= UINT64_MAX >> (64 - count) << page % 64;
  }
}

void WrittenPages::clear() {
  const std::lock_guard lock(mutex_);
  chunks_.clear();
}

bool WrittenPages::has(std::uint64_t offset) const {
  const std::lock_guard lock(mutex_);
  const std::uint64_t page = offset / page_size;
  const auto chunk = chunks_.find(page / chunk_pages);
  return chunk != chunks_.end() && (chunk->second[page % chunk_pages / 64] >> page % 64 & 1) != 0;
}

std::vector<Range> WrittenPages::ranges() const {
  const std::lock_guard lock(mutex_);
  std::vector<Range> found;
  for (const auto& [index, words] : chunks_) {
    for (std::size_t at = 0; at < words.size(); ++at) {
      for (std::uint64_t bits = words[at]; bits != 0; bits &= bits - 1) {
        const std::uint64_t start = (index * chunk_pages + at * 64 + std::countr_zero(bits)) * page_size;
        if (found.empty() || found.back().end() != start) found.push_back({start, 0});
        found.back().size += page_size;
      }
    }
  }
  return found;
}

}  // namespace mayfly::devices
