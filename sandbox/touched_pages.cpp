#include "sandbox/touched_pages.h"

#include <unistd.h>

#include <charconv>

#include "base/files.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly {
namespace {

constexpr std::uint64_t page_size = 4 * KiB;

struct PageRange {
  std::uint32_t first;
  std::uint32_t count;
  std::uint32_t is_written;
};
constexpr std::size_t max_ranges = MiB / sizeof(PageRange);

// Each piece of the template's memory file is mapped at its own offset from the start.
Result<std::uint64_t> find_guest_memory(pid_t vmm) {
  const std::string mappings = TRY(read_file(fmt::format("/proc/{}/maps", vmm)));
  for (const auto line : split_lines(mappings)) {
    const auto columns = split(line, ' ');
    if (columns.size() < 3 || !line.ends_with("/memory")) continue;
    std::uint64_t start = 0, offset = 0;
    std::from_chars(columns[0].begin(), columns[0].end(), start, 16);
    std::from_chars(columns[2].begin(), columns[2].end(), offset, 16);
    return start - offset;
  }
  return fail("the VMM has not mapped the template's memory");
}

// The bits are those of Linux's Documentation/admin-guide/mm/pagemap.rst.
void add_page(std::vector<PageRange>& ranges, std::uint32_t page, std::uint64_t entry) {
  constexpr int present = 63, from_file = 61;
  if ((entry >> present & 1) == 0) return;
  const std::uint32_t is_written = (entry >> from_file & 1) == 0 ? 1 : 0;
  PageRange* last = ranges.empty() ? nullptr : &ranges.back();
  if (last != nullptr && last->first + last->count == page && last->is_written == is_written) {
    ++last->count;
  } else if (ranges.size() < max_ranges) {
    ranges.push_back({page, 1, is_written});
  }
}

}  // namespace

Result<std::string> list_touched_pages(pid_t vmm, std::uint64_t memory_size) {
  const std::uint64_t start = TRY(find_guest_memory(vmm));
  const Fd pagemap = TRY(open_file(fmt::format("/proc/{}/pagemap", vmm), O_RDONLY));
  std::vector<std::uint64_t> entries(MiB / page_size);  // a guest has a whole number of MiB
  TRY(check(::lseek(pagemap.get(), static_cast<off_t>(start / page_size * sizeof entries[0]), SEEK_SET),
            "cannot find the guest's pages"));
  std::vector<PageRange> ranges;
  for (std::uint32_t page = 0; page < memory_size / page_size;) {
    TRY(read_exact(pagemap.get(),
                   {reinterpret_cast<char*>(entries.data()), std::span(entries).size_bytes()}));
    for (const std::uint64_t entry : entries) add_page(ranges, page++, entry);
  }
  return std::string(reinterpret_cast<const char*>(ranges.data()), std::span(ranges).size_bytes());
}

}  // namespace mayfly
