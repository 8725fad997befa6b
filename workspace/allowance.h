// How much one write-back may take from a guest.
#pragma once

#include "lib/base/result.h"
#include "lib/base/units.h"

namespace mayfly::workspace {

// These limits stop a guest from exhausting the host's memory or time. Each is for one write-back, over all
// its mounts. A hole takes no space, but it must be hashed.
inline constexpr std::size_t max_changes = 500'000;
inline constexpr std::size_t max_change_name_bytes = std::size_t{64} << 20;
inline constexpr std::uint64_t max_hole_bytes = 16 * GiB;

// What one write-back may still take from the guest.
struct Allowance {
  Result<> count_entry(std::size_t text_bytes);
  Result<> count_bytes(std::uint64_t count);
  Result<> count_hole(std::uint64_t count);

  std::uint64_t max_bytes = 0;
  std::size_t max_entries = max_changes;
  std::uint64_t bytes = 0;
  std::size_t entries = 0;
  std::size_t name_bytes = 0;
  std::uint64_t hole_bytes = 0;
  void fields(auto& visit) { visit(max_bytes, max_entries, bytes, entries, name_bytes, hole_bytes); }
};

}  // namespace mayfly::workspace
