#include "sandbox/machine/touched_pages.h"

#include <unistd.h>

#include "lib/base/units.h"

namespace mayfly {
namespace {

// The bits are those of Linux's Documentation/admin-guide/mm/pagemap.rst.
constexpr std::uint64_t present = 1ULL << 63, swapped = 1ULL << 62, from_file = 1ULL << 61;

struct PageRange {
  std::uint32_t first;
  std::uint32_t count;
  std::uint32_t is_written;
};
constexpr std::size_t max_ranges = MiB / sizeof(PageRange);

// Calls `take` with the number and the entry of each of the guest's pages.
Result<> read_pagemap(Machine& machine, const Home& home, std::uint64_t memory_size, const auto& take) {
  const std::uint64_t start = TRY(machine.memory_address());
  const Fd pagemap = TRY(open_file(fmt::format("/proc/{}/pagemap", TRY(machine.vmm_pid(home))), O_RDONLY));
  std::vector<std::uint64_t> entries;
  TRY(check(::lseek(pagemap.get(), static_cast<off_t>(start / page_size * sizeof entries[0]), SEEK_SET),
            "cannot find the guest's pages"));
  for (std::uint32_t page = 0; page < memory_size / page_size;) {
    entries.resize(std::min(32 * MiB, memory_size - page * page_size) / page_size);
    TRY(read_exact(pagemap.get(),
                   {reinterpret_cast<char*>(entries.data()), std::span(entries).size_bytes()}));
    for (const std::uint64_t entry : entries) take(page++, entry);
  }
  return {};
}

}  // namespace

Result<std::string> list_touched_pages(Machine& machine, const Home& home, std::uint64_t memory_size) {
  std::vector<PageRange> ranges;
  TRY(read_pagemap(machine, home, memory_size, [&ranges](std::uint32_t page, std::uint64_t entry) {
    if ((entry & present) == 0) return;
    const std::uint32_t is_written = (entry & from_file) == 0 ? 1 : 0;
    PageRange* last = ranges.empty() ? nullptr : &ranges.back();
    if (last != nullptr && last->first + last->count == page && last->is_written == is_written) {
      ++last->count;
    } else if (ranges.size() < max_ranges) {
      ranges.push_back({page, 1, is_written});
    }
  }));
  return std::string(reinterpret_cast<const char*>(ranges.data()), std::span(ranges).size_bytes());
}

Result<std::vector<Range>> list_private_pages(Machine& machine, const Home& home, std::uint64_t memory_size) {
  std::vector<Range> ranges;
  TRY(read_pagemap(machine, home, memory_size, [&ranges](std::uint32_t page, std::uint64_t entry) {
    if ((entry & (present | swapped)) == 0 || (entry & from_file) != 0) return;
    if (ranges.empty() || ranges.back().end() != page * page_size) ranges.push_back({page * page_size, 0});
    ranges.back().size += page_size;
  }));
  return ranges;
}

}  // namespace mayfly
