#include "snapshot/memory_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include "lib/base/fd.h"
#include "lib/base/sparse.h"
#include "lib/base/units.h"

namespace mayfly::snapshot {
namespace {

// Each run of data costs a mapping, so a shorter hole is neither made nor looked for.
constexpr std::size_t least_hole_size = 64 * KiB;

// Linux allows a process 65,530 mappings, and each run of data has an anonymous one after it.
constexpr std::size_t max_runs = 8192;

std::vector<DataRun> find_data(int file, std::size_t size) {
  std::vector<DataRun> runs;
  for (std::size_t at = 0; at < size; at = runs.back().end) {
    const DataRun data = next_data(file, at, size);
    if (data.start == size) break;
    const std::size_t start = data.start / page_size * page_size;
    const std::size_t end =
        runs.size() == max_runs ? size : std::min(size, (data.end + page_size - 1) / page_size * page_size);
    if (runs.empty() || start >= runs.back().end + least_hole_size) runs.push_back({start, end});
    runs.back().end = end;
  }
  return runs;
}

}  // namespace

Result<Mapping> Mapping::map(int file, std::size_t size, int flags) {
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, file, 0);
  if (start == MAP_FAILED) return fail_errno("cannot map {} of memory", format_size(size));
  Mapping mapping;
  mapping.bytes_ = mapping.whole_ = {static_cast<char*>(start), size};
  return mapping;
}

Result<Mapping> Mapping::zeroed(std::size_t size) {
  // KVM uses a huge page only where the host's address and the guest's are aligned alike.
  Mapping mapping = TRY(map(-1, size + huge_page_size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE));
  const auto start = reinterpret_cast<std::uintptr_t>(mapping.whole_.data());
  mapping.bytes_ = mapping.whole_.subspan(-start % huge_page_size, size);
  return mapping;
}

Result<Mapping> Mapping::copy_on_write(int file, std::size_t size) {
  Mapping mapping = TRY(zeroed(size));
  for (const auto& [start, end] : find_data(file, size))
    TRY(mapping.place(file, {.start = start, .size = end - start, .offset = start}));
  return mapping;
}

Result<> Mapping::lay_over(const Layers& layers) {
  for (const Extent& extent : layers.extents) TRY(place(layers.files[extent.file].get(), extent));
  return {};
}

Result<> Mapping::place(int file, const Extent& extent) {
  if (::mmap(&bytes_[extent.start], extent.size, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED, file,
             static_cast<off_t>(extent.offset)) == MAP_FAILED) {
    return fail_errno("cannot map the memory file");
  }
  return {};
}

Result<Mapping> Mapping::shared(int file, std::size_t size) { return map(file, size, MAP_SHARED); }

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(whole_, other.whole_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Mapping::~Mapping() {
  if (!whole_.empty()) ::munmap(whole_.data(), whole_.size());
}

Result<> write_memory_file(int file, std::span<const char> ram) {
  TRY(check(::ftruncate(file, static_cast<off_t>(ram.size())), "cannot set the size"));
  DataRun run{0, 0};
  const auto write_run = [&] {
    return write_all_at(file, {ram.data() + run.start, run.end - run.start}, run.start);
  };
  for (std::size_t at = 0; at < ram.size(); at += page_size) {
    if (is_zero({&ram[at], page_size})) continue;
    if (at >= run.end + least_hole_size) {
      TRY(write_run());
      run.start = at;
    }
    run.end = at + page_size;
  }
  return write_run();
}

Result<> write_memory_diff(int file, std::span<const char> ram, std::span<const Range> ranges) {
  TRY(check(::ftruncate(file, static_cast<off_t>(ram.size())), "cannot set the size"));
  for (const auto& [start, size] : ranges) TRY(write_all_at(file, {&ram[start], size}, start));
  return {};
}

}  // namespace mayfly::snapshot
