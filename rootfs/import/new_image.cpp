#include "rootfs/import/new_image.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "lib/base/random.h"
#include "lib/base/sparse.h"
#include "lib/base/wire.h"
#include "lib/confine/child.h"
#include "rootfs/erofs_format.h"
#include "rootfs/sparse_files.h"

namespace mayfly::rootfs {
namespace {

// Enough for a tree of max_entries files, and for the base's beside it.
constexpr std::uint64_t max_filler_memory = 4 * GiB;

// Readable by all, because a jailed VMM reads it under a uid of its own. The store's folders are what keep
// other users out.
constexpr mode_t piece_mode = 0444;

struct Written {
  std::uint64_t size = 0;
  Extents extents;
  std::string note;
  void fields(auto& visit) { visit(size, extents, note); }
};

Result<Written> write_piece(int piece, const Disk& base, const Filler& fill, bool confined) {
  const Fd report = TRY(own(::memfd_create("layer", MFD_CLOEXEC), "cannot create a memory file"));
  const auto work = [&]() -> Result<> {
    ErofsWriter writer(piece);
    if (!base.id.empty()) TRY(writer.build_on(base));
    Written written{.note = TRY(fill(writer))};
    written.size = TRY(writer.finish());
    written.extents = writer.extents();
    return write_all_at(report.get(), wire::encode(written), 0);
  };
  TRY(confined ? confine::run_confined("the reader of the layer", max_filler_memory, work) : work());
  return wire::decode<Written>(TRY(read_to_end(report.get(), 256 * MiB)));
}

// Copies an extent's bytes to the end of the new piece.
Result<> append(const Disk& base, const Extent& extent, int piece, std::uint64_t end) {
  TRY(check(::ftruncate(piece, static_cast<off_t>(end + extent.size)), "cannot extend a disk"));
  return read_ranges(extent.file < base.files.size() ? base.files[extent.file].get() : piece,
                     Ranges{{extent.offset, extent.size}}, [&](std::uint64_t offset, std::string_view bytes) {
                       return is_zero(bytes) ? Result<>()
                                             : write_all_at(piece, bytes, end + offset - extent.offset);
                     });
}

// For a disk in more extents than the VMM takes: the new piece gets all of it, in one.
Result<> flatten(const Disk& base, DiskMap& map, int piece) {
  const std::uint64_t start = TRY(size_of(piece));
  for (const Extent& extent : map.extents) TRY(append(base, extent, piece, start + extent.start));
  TRY(check(::ftruncate(piece, static_cast<off_t>(start + map.size)), "cannot extend a disk"));
  map.extents = {{0, map.size, base.files.size(), start}};
  return {};
}

// Drops the pieces of which nothing is seen. If that leaves too many, the new one takes over the smallest.
Result<> limit_pieces(const Disk& base, DiskMap& map, int piece) {
  const std::uint64_t own = base.files.size();
  std::map<std::uint64_t, std::uint64_t> seen{{own, UINT64_MAX}};
  for (const Extent& extent : map.extents) {
    if (extent.file != own) seen[extent.file] += extent.size;
  }
  if (seen.size() > max_pieces)
    seen.erase(std::ranges::min_element(seen, {}, [](const auto& entry) { return entry.second; }));
  for (Extent& extent : map.extents) {
    if (!seen.contains(extent.file)) {
      const std::uint64_t end = TRY(size_of(piece));
      TRY(append(base, extent, piece, end));
      extent = {extent.start, extent.size, own, end};
    }
    extent.file = std::distance(seen.begin(), seen.find(extent.file));
  }
  std::vector<std::string> pieces;
  pieces.reserve(seen.size());
  for (const auto& [number, bytes] : seen) pieces.push_back(map.pieces[number]);
  map.pieces = std::move(pieces);
  return {};
}

}  // namespace

Result<NewLayer> add_layer(const DiskStore& store, const Draft& draft, const Disk& base, const Filler& fill,
                           bool confined) {
  const std::string file = "piece-" + random_hex(8);
  const Fd piece = TRY(open_at(draft.folder(), file, O_RDWR | O_CREAT | O_EXCL));
  Written written = TRY(write_piece(piece.get(), base, fill, confined));
  DiskRecord record{base.id, {written.size, base.map.pieces, std::move(written.extents)}};
  DiskMap& map = record.map;
  map.pieces.emplace_back();
  // A layer that has taken its reader over could have it name any file's bytes.
  if (!is_well_formed(map) || map.size > erofs::max_disk_bytes)
    return fail("the layer's reader made a bad disk");
  if (map.extents.size() > snapshot::max_extents) TRY(flatten(base, map, piece.get()));
  TRY(limit_pieces(base, map, piece.get()));

  // Start writing the piece out now, so that this overlaps with the hashing.
  ::sync_file_range(piece.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  map.pieces.back() = TRY(hash_file(piece.get()));
  TRY(check(::fchmod(piece.get(), piece_mode), "cannot set the disk's mode"));
  TRY(check(::fdatasync(piece.get()), "cannot flush the disk"));
  return NewLayer{TRY(store.add(draft, file, record)), std::move(written.note)};
}

}  // namespace mayfly::rootfs
