#include "cli/mcp/excerpt.h"

#include "lib/base/units.h"

namespace mayfly::cli {
namespace {

constexpr std::size_t half = Excerpt::max_size / 2;
constexpr std::size_t room_for_notice = 64;

}  // namespace

void Excerpt::add(std::string_view bytes) {
  size_ += bytes.size();
  const std::size_t for_head = std::min(bytes.size(), half - head_.size());
  head_ += bytes.substr(0, for_head);
  tail_ += bytes.substr(for_head);
  if (tail_.size() > 2 * half) tail_.erase(0, tail_.size() - half);
}

std::string Excerpt::text() const {
  if (!is_cut()) return head_ + tail_;
  const std::string_view tail = std::string_view(tail_).substr(tail_.size() - (half - room_for_notice));
  return fmt::format("{}\n[{} bytes are left out here]\n{}", head_, size_ - head_.size() - tail.size(), tail);
}

}  // namespace mayfly::cli
