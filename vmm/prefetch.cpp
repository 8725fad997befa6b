#include "vmm/prefetch.h"

#include <sys/mman.h>

#include "lib/base/extents.h"
#include "lib/base/units.h"
#include "vmm/backings.h"

namespace mayfly::vmm {
namespace {

// Ranges this close are mapped as one. The pages between them are only read, which takes no memory.
constexpr std::uint64_t max_gap = 2 * page_size;

// Turns off huge pages around the ranges. Every clone touches these pages, and a 2 MiB page for each would
// multiply the memory that an idle clone takes.
void keep_pages_small(std::span<const PageRange> ranges, std::span<char> ram) {
  constexpr std::uint64_t huge = snapshot::huge_page_size;
  std::uint64_t done = 0;
  for (const PageRange& range : ranges) {
    const std::uint64_t start = std::max(done, range.first * page_size / huge * huge);
    done = std::min(ram.size(), (range.first * page_size + range.count * page_size + huge - 1) / huge * huge);
    if (start < done) ::madvise(ram.data() + start, done - start, MADV_NOHUGEPAGE);
  }
}

}  // namespace

Result<std::vector<PageRange>> read_page_ranges(const devices::Disk& file, std::uint64_t memory_size) {
  if (file.size > MiB || file.size % sizeof(PageRange) != 0)
    return fail("prefetch_path: expected entries of {} bytes, and at most 1 MiB of them", sizeof(PageRange));
  std::vector<PageRange> ranges(file.size / sizeof(PageRange));
  TRY(read_at(file.file.get(), 0, {reinterpret_cast<char*>(ranges.data()), file.size}));
  std::uint64_t end = 0;
  for (const PageRange& range : ranges) {
    if (range.first < end) return fail("prefetch_path: page {} is out of order", range.first);
    end = std::uint64_t{range.first} + range.count;
  }
  if (end * page_size > memory_size)
    return fail("prefetch_path: page {} is not in the guest's memory", end - 1);
  return ranges;
}

void prefetch(std::span<const PageRange> ranges, std::span<char> ram, const Vcpu& vcpu) {
  keep_pages_small(ranges, ram);
  std::vector<Range> runs;
  for (const PageRange& range : ranges) {
    const std::uint64_t offset = range.first * page_size, size = range.count * page_size;
    // KVM maps a page writable only if this process has its own copy already.
    if (range.is_written != 0) ::madvise(ram.data() + offset, size, MADV_POPULATE_WRITE);
    if (runs.empty() || offset > runs.back().end() + max_gap) runs.push_back({offset, 0});
    runs.back().size = offset + size - runs.back().start;
  }
  for (const auto& [offset, size] : runs) {
    ::madvise(ram.data() + offset, size, MADV_POPULATE_READ);
    const std::uint64_t hole = devices::mmio_hole_end - devices::mmio_hole_start;
    vcpu.map_ahead(offset < devices::mmio_hole_start ? offset : offset + hole, size);
  }
}

}  // namespace mayfly::vmm
