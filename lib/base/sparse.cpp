#include "lib/base/sparse.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "lib/base/fd.h"
#include "lib/base/units.h"

namespace mayfly {

DataRun next_data(int file, std::uint64_t offset, std::uint64_t size) {
  const off_t data = ::lseek(file, static_cast<off_t>(offset), SEEK_DATA);
  if (data < 0) return {errno == ENXIO ? size : offset, size};
  if (static_cast<std::uint64_t>(data) >= size) return {size, size};
  const off_t hole = ::lseek(file, data, SEEK_HOLE);
  return {static_cast<std::uint64_t>(data), hole > data ? std::min<std::uint64_t>(hole, size) : size};
}

bool is_zero(std::string_view bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

Result<> write_with_holes(int file, std::string_view bytes, std::uint64_t offset) {
  constexpr std::size_t block_bytes = 4096;
  std::size_t start = 0;
  for (std::size_t at = 0; at < bytes.size(); at += block_bytes) {
    if (!is_zero(bytes.substr(at, block_bytes))) continue;
    TRY(write_all_at(file, bytes.substr(start, at - start), offset + start));
    start = std::min(at + block_bytes, bytes.size());
  }
  return write_all_at(file, bytes.substr(start), offset + start);
}

Result<> copy_with_holes(int from, int to, std::uint64_t size) {
  std::string chunk(256 * KiB, '\0');
  for (std::uint64_t at = 0; (at = next_data(from, at, size).start) < size;) {
    TRY(check(::lseek(from, static_cast<off_t>(at), SEEK_SET), "cannot read"));
    const std::size_t count = TRY(read_some(from, chunk));
    if (count == 0) break;
    TRY(write_with_holes(to, {chunk.data(), count}, at));
    at += count;
  }
  TRY(check(::ftruncate(to, static_cast<off_t>(size)), "cannot write"));
  return {};
}

}  // namespace mayfly
