#include "rootfs/sparse_files.h"

#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/sparse.h"
#include "lib/base/units.h"

namespace mayfly::rootfs {

Result<std::uint64_t> size_of(int file) {
  struct stat status {};
  TRY(check(::fstat(file, &status), "cannot inspect a file"));
  return status.st_size;
}

Result<> read_ranges(int file, std::span<const Range> ranges, const TakeChunk& take) {
  const std::uint64_t size = TRY(size_of(file));
  std::string buffer(256 * KiB, '\0');
  for (const Range& range : ranges) {
    const std::uint64_t end = std::min(range.end(), size);
    for (std::uint64_t at = range.start; at < end; at += buffer.size()) {
      const std::span chunk(buffer.data(), std::min(buffer.size(), end - at));
      TRY(read_at(file, at, chunk));
      TRY(take(at, {chunk.data(), chunk.size()}));
    }
  }
  return {};
}

Result<> link_or_copy(int file, int folder, const std::string& name) {
  const std::string path = fmt::format("/proc/self/fd/{}", file);
  if (::linkat(AT_FDCWD, path.c_str(), folder, name.c_str(), AT_SYMLINK_FOLLOW) == 0) return {};
  // The file is on another filesystem, is another user's, or has lost its last name.
  return copy_with_holes(file, TRY(open_at(folder, name, O_WRONLY | O_CREAT | O_EXCL)).get(),
                         TRY(size_of(file)));
}

Result<Ranges> data_ranges(int file) {
  Ranges ranges;
  const std::uint64_t size = TRY(size_of(file));
  for (DataRun run; (run = next_data(file, run.end, size)).start < size;) {
    const std::uint64_t first = run.start / page_size * page_size;
    ranges.push_back({first, (run.end + page_size - 1) / page_size * page_size - first});
  }
  return join_ranges(std::move(ranges));
}

Result<> copy_ranges(int from, int to, std::span<const Range> ranges) {
  return read_ranges(from, ranges, [to](std::uint64_t offset, std::string_view bytes) {
    return write_all_at(to, bytes, offset);
  });
}

Result<> read_at(int file, std::uint64_t offset, std::span<char> into) {
  while (!into.empty()) {
    const ssize_t count =
        TRY(check(TEMP_FAILURE_RETRY(::pread(file, into.data(), into.size(), static_cast<off_t>(offset))),
                  "cannot read"));
    if (count == 0) return fail("a file is cut short");
    into = into.subspan(count);
    offset += count;
  }
  return {};
}

}  // namespace mayfly::rootfs
