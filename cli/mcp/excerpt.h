// As much of a long text as a model should get: its start and its end, where the errors usually are.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace mayfly::cli {

class Excerpt {
 public:
  static constexpr std::size_t max_size = std::size_t{64} << 10;

  void add(std::string_view bytes);

  bool is_cut() const { return size_ > max_size; }

  // At most max_size bytes. A line in the middle says how much is left out.
  std::string text() const;

 private:
  std::string head_;
  std::string tail_;
  std::uint64_t size_ = 0;
};

}  // namespace mayfly::cli
