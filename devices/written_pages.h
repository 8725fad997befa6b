// Which 4 KiB pages of the guest's memory, or of a drive, have been written. Any thread may use it.
// It takes a bit for each page, and only around those that were written.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "snapshot/ranges.h"

namespace mayfly::devices {

class WrittenPages {
 public:
  // Every page that these bytes touch.
  void add(std::uint64_t start, std::uint64_t size);
  void clear();

  bool has(std::uint64_t offset) const;

  // In rising order. None touches the next.
  std::vector<Range> ranges() const;

 private:
  static constexpr std::uint64_t chunk_pages = 4096;

  mutable std::mutex mutex_;
  std::map<std::uint64_t, std::array<std::uint64_t, chunk_pages / 64>> chunks_;
};

}  // namespace mayfly::devices
