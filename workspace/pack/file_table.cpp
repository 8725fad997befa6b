#include "workspace/pack/file_table.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "lib/base/bytes.h"
#include "lib/base/sparse.h"
#include "lib/base/units.h"
#include "rootfs/erofs_format.h"
#include "rootfs/file_tree.h"

namespace mayfly::workspace {
namespace {

using rootfs::erofs::block_size;
using rootfs::erofs::round_up;

constexpr std::array<char, 16> table_magic{"mayfly files 1\n"};
constexpr std::size_t max_path_bytes = rootfs::max_depth * (rootfs::max_name_bytes + 1);

struct EntryHeader {
  std::uint32_t first, count, path_bytes;
};

struct Trailer {
  std::array<char, 16> magic;
  std::uint64_t start, end;
};

Failure damaged() { return fail("the disk has no sound table of its files"); }

Result<Trailer> read_trailer(int disk) {
  const std::uint64_t size = TRY(size_of(disk));
  Trailer trailer{};
  if (size < sizeof trailer) return damaged();
  TRY(read_at(disk, size - sizeof trailer, writable_bytes_of(trailer)));
  if (trailer.magic != table_magic || trailer.start > trailer.end || trailer.end > size) return damaged();
  return trailer;
}

}  // namespace

Result<> append_file_table(int disk, std::vector<FileBlocks> files) {
  std::ranges::stable_sort(files, {}, &FileBlocks::first);
  std::string table;
  for (const auto& [path, first, count] : files)
    table.append(bytes_of(EntryHeader{first, count, static_cast<std::uint32_t>(path.size())})).append(path);
  const std::uint64_t start = TRY(size_of(disk));
  const Trailer trailer{table_magic, start, start + table.size()};
  table.resize(round_up(table.size() + sizeof trailer, block_size) - sizeof trailer);
  return write_all_at(disk, table.append(bytes_of(trailer)), static_cast<off_t>(start));
}

Result<> remove_file_table(int disk) {
  TRY(check(::ftruncate(disk, static_cast<off_t>(TRY(read_trailer(disk)).start)), "cannot shorten a disk"));
  return {};
}

Result<> for_each_file(int disk, const std::function<void(const FileBlocks&)>& visit) {
  const Trailer trailer = TRY(read_trailer(disk));
  constexpr std::uint64_t window_bytes = 2 * max_path_bytes;
  std::string window;
  EntryHeader previous{};
  std::size_t entries = 0;
  for (std::uint64_t offset = trailer.start; offset < trailer.end;) {
    window.resize(std::min(window_bytes, trailer.end - offset));
    TRY(read_at(disk, offset, window));
    std::string_view rest = window;
    for (EntryHeader entry{}; rest.copy(writable_bytes_of(entry).data(), sizeof entry) == sizeof entry &&
                              entry.path_bytes <= rest.size() - sizeof entry;
         previous = entry) {
      const bool is_link = entry.first == previous.first && entry.count == previous.count;
      const bool is_in_order = is_link || entry.first >= std::uint64_t{previous.first} + previous.count;
      const bool fits = std::uint64_t{entry.first} + entry.count <= trailer.start / block_size;
      if (!is_in_order || !fits || ++entries > rootfs::max_entries) return damaged();
      visit({rest.substr(sizeof entry, entry.path_bytes), entry.first, entry.count});
      rest.remove_prefix(sizeof entry + entry.path_bytes);
    }
    if (rest.size() == window.size()) return damaged();
    offset += window.size() - rest.size();
  }
  return {};
}

}  // namespace mayfly::workspace
