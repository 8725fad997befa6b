#include "lib/base/sparse.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "lib/base/fd.h"
#include "lib/base/units.h"

namespace mayfly {
namespace {

constexpr std::size_t block_size = 4096;

}  // namespace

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
  std::size_t start = 0;
  for (std::size_t at = 0; at < bytes.size(); at += block_size) {
    if (!is_zero(bytes.substr(at, block_size))) continue;
    TRY(write_all_at(file, bytes.substr(start, at - start), offset + start));
    start = std::min(at + block_size, bytes.size());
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

SparseOutput::SparseOutput(int file) : file_(file), window_(512 * KiB) {}

Result<std::span<char>> SparseOutput::buffer_at(std::uint64_t offset, std::uint64_t size) {
  if (offset >= start_ + window_.size()) {
    TRY(flush());
    start_ = offset - offset % block_size;
  }
  const std::size_t at = offset - start_;
  const auto buffer = std::span(window_).subspan(at, std::min(size, window_.size() - at));
  used_ = std::max(used_, at + buffer.size());
  return buffer;
}

Result<> SparseOutput::write_at(std::uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    std::size_t count = 0;
    if (offset < start_) {
      count = std::min(bytes.size(), start_ - offset);
      TRY(write_all_at(file_, bytes.substr(0, count), offset));
    } else {
      const auto buffer = TRY(buffer_at(offset, bytes.size()));
      count = bytes.copy(buffer.data(), buffer.size());
    }
    bytes.remove_prefix(count);
    offset += count;
  }
  return {};
}

Result<> SparseOutput::finish(std::uint64_t size) {
  TRY(flush());
  TRY(check(::ftruncate(file_, static_cast<off_t>(size)), "cannot make a disk of {}", format_size(size)));
  return {};
}

Result<> SparseOutput::erase(std::uint64_t offset, std::uint64_t size) const {
  if (size >= block_size && ::fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                        static_cast<off_t>(offset), static_cast<off_t>(size)) == 0) {
    return {};
  }
  const std::string zeros(std::min(size, block_size), '\0');
  for (std::uint64_t done = 0; done < size; done += block_size)
    TRY(write_all_at(file_, std::string_view(zeros).substr(0, size - done), offset + done));
  return {};
}

Result<> SparseOutput::flush() {
  TRY(write_with_holes(file_, {window_.data(), used_}, start_));
  std::fill_n(window_.begin(), std::exchange(used_, 0), 0);
  return {};
}

Result<std::uint64_t> size_of(int file) { return TRY(status_of(file)).st_size; }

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

}  // namespace mayfly
