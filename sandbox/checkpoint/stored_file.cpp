#include "sandbox/checkpoint/stored_file.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cstring>
#include <functional>

#include "base/bytes.h"
#include "base/sha256.h"
#include "base/units.h"

namespace mayfly::checkpoint {
namespace {

using TakeChunk = std::function<Result<>(std::uint64_t offset, std::string_view bytes)>;

Result<struct stat> inspect(int file) {
  struct stat status {};
  TRY(check(::fstat(file, &status), "cannot inspect a file"));
  return status;
}

std::int64_t modified_ns(const struct stat& status) {
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

Result<> read_ranges(int file, std::span<const Range> ranges, const TakeChunk& take) {
  const std::uint64_t size = TRY(inspect(file)).st_size;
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

// Leaving out zeros makes it the same wherever a filesystem, or a backup of it, puts its holes.
Result<std::uint32_t> checksum_of(int file) {
  uLong crc = 0;
  const auto add = [&crc](std::string_view bytes) {
    crc = ::crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  };
  TRY(read_ranges(file, TRY(data_ranges(file)),
                  [&](std::uint64_t offset, std::string_view bytes) -> Result<> {
                    for (std::size_t at = 0; at < bytes.size(); at += page_size) {
                      const std::string_view page = bytes.substr(at, page_size);
                      if (is_zero(page)) continue;
                      add(bytes_of(offset + at));
                      add(page);
                    }
                    return {};
                  }));
  return static_cast<std::uint32_t>(crc);
}

}  // namespace

Result<StoredFile> seal_file(int folder, const std::string& name) {
  const Fd file = TRY(open_at(folder, name, O_RDONLY));
  const struct stat status = TRY(inspect(file.get()));
  return StoredFile{name, static_cast<std::uint64_t>(status.st_size), modified_ns(status),
                    TRY(checksum_of(file.get()))};
}

bool looks_untouched(int folder, const StoredFile& file) {
  struct stat status {};
  return ::fstatat(folder, file.name.c_str(), &status, 0) == 0 && std::cmp_equal(status.st_size, file.size) &&
         modified_ns(status) == file.modified_ns;
}

Result<> verify_file(int folder, const StoredFile& file) {
  const StoredFile found = TRY(seal_file(folder, file.name));
  if (found.size != file.size)
    return fail("its file {} has {} bytes in place of {}", file.name, found.size, file.size);
  if (found.checksum != file.checksum) return fail("its file {} does not match its checksum", file.name);
  return {};
}

Result<std::string> name_for(std::string_view kind, int file) {
  const struct stat status = TRY(inspect(file));
  const std::string identity =
      fmt::format("{} {} {} {}", status.st_dev, status.st_ino, status.st_size, modified_ns(status));
  return fmt::format("{}-{}", kind, sha256(identity).substr(0, 32));
}

Result<> link_or_copy(int file, int folder, const std::string& name) {
  const std::string path = fmt::format("/proc/self/fd/{}", file);
  if (::linkat(AT_FDCWD, path.c_str(), folder, name.c_str(), AT_SYMLINK_FOLLOW) == 0) return {};
  // The file is on another filesystem, is another user's, or has lost its last name.
  const Fd copy = TRY(open_at(folder, name, O_WRONLY | O_CREAT | O_EXCL));
  TRY(check(::ftruncate(copy.get(), TRY(inspect(file)).st_size), "cannot create {}", name));
  return read_ranges(file, TRY(data_ranges(file)), [&](std::uint64_t offset, std::string_view bytes) {
    return is_zero(bytes) ? Result<>() : write_all_at(copy.get(), bytes, offset);
  });
}

Result<Ranges> data_ranges(int file) {
  Ranges ranges;
  for (off_t end = 0;;) {
    const off_t start = ::lseek(file, end, SEEK_DATA);
    if (start < 0 && errno == ENXIO) return join_ranges(std::move(ranges));
    TRY(check(start, "cannot find a file's data"));
    end = TRY(check(::lseek(file, start, SEEK_HOLE), "cannot find a file's holes"));
    const std::uint64_t first = start / page_size * page_size;
    ranges.push_back({first, (end + page_size - 1) / page_size * page_size - first});
  }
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

bool is_zero(std::string_view bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace mayfly::checkpoint
