// As much of a long text as a model should get: its start and its end, where the errors usually are.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace mayfly::cli {

class Excerpt {
 public:
  static constexpr std::size_t max_size = std::size_t{64} << 10;

  void add(std::string_view bytes) {
    size_ += bytes.size();
    const std::size_t for_head = std::min(bytes.size(), half - head_.size());
    head_ += bytes.substr(0, for_head);
    tail_ += bytes.substr(for_head);
    if (tail_.size() > 2 * half) tail_.erase(0, tail_.size() - half);
  }

  bool is_cut() const { return size_ > max_size; }

  // At most max_size bytes. A line in the middle says how much is left out.
  std::string text() const {
    if (!is_cut()) return head_ + tail_;
    const std::string_view tail = std::string_view(tail_).substr(tail_.size() - (half - room_for_notice));
    return fmt::format("{}\n[{} bytes are left out here]\n{}", head_, size_ - head_.size() - tail.size(),
                       tail);
  }

 private:
  static constexpr std::size_t half = max_size / 2;
  static constexpr std::size_t room_for_notice = 64;

  std::string head_;
  std::string tail_;
  std::uint64_t size_ = 0;
};

}  // namespace mayfly::cli
