#include "snapshot/memory_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/fd.h"
#include "base/units.h"

namespace mayfly::snapshot {
namespace {

constexpr std::size_t page_size = 4 * KiB;
constexpr std::size_t huge_page_size = 2 * MiB;

bool is_zero(std::span<const char> page) {
  return page[0] == 0 && std::memcmp(page.data(), page.data() + 1, page.size() - 1) == 0;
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
  return map(file, size, MAP_PRIVATE | MAP_NORESERVE);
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
  for (std::size_t start = 0; start < ram.size();) {
    std::size_t end = start;
    while (end < ram.size() && !is_zero(ram.subspan(end, page_size))) end += page_size;
    TRY(write_all_at(file, {ram.data() + start, end - start}, start));
    start = end + page_size;
  }
  return {};
}

}  // namespace mayfly::snapshot
