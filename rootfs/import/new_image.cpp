#include "rootfs/import/new_image.h"

#include <unistd.h>

#include <algorithm>

#include "lib/base/random.h"
#include "lib/base/sparse.h"
#include "lib/base/wire.h"
#include "lib/confine/child.h"
#include "lib/store/blob_folder.h"
#include "rootfs/erofs_format.h"
#include "snapshot/ranges.h"

namespace mayfly::rootfs {
namespace {

// Enough for a tree of max_entries files, and for the base's beside it.
constexpr std::uint64_t max_filler_memory = 4 * GiB;

// Readable by all, because a jailed VMM reads it under a uid of its own. The store's folders are what keep
// other users out.
constexpr mode_t layer_file_mode = 0444;

struct Written {
  std::uint64_t size = 0;
  Extents extents;
  std::string note;
  void fields(auto& visit) { visit(size, extents, note); }
};

Result<Written> write_layer_file(int layer_file, const Disk& base, const Filler& fill, bool confined) {
  const Fd report = TRY(make_memory_file("layer"));
  const auto work = [&]() -> Result<> {
    ErofsWriter writer(layer_file);
    if (!base.id.empty()) TRY(writer.build_on(base));
    auto note = TRY(fill(writer));
    Written written{.note = std::move(note)};
    written.size = TRY(writer.finish());
    written.extents = writer.extents();
    return write_all_at(report.get(), wire::encode(written), 0);
  };
  TRY(confined ? confine::run_confined("the reader of the layer", max_filler_memory, work) : work());
  return wire::decode<Written>(TRY(read_to_end(report.get(), 256 * MiB)));
}

// Copies an extent's bytes to the end of the new layer file.
Result<> append(const Disk& base, const Extent& extent, int layer_file, std::uint64_t end) {
  TRY(check(::ftruncate(layer_file, static_cast<off_t>(end + extent.size)), "cannot extend a disk"));
  return read_ranges(extent.file < base.files.size() ? base.files[extent.file].get() : layer_file,
                     Ranges{{extent.offset, extent.size}}, [&](std::uint64_t offset, std::string_view bytes) {
                       return is_zero(bytes) ? Result<>()
                                             : write_all_at(layer_file, bytes, end + offset - extent.offset);
                     });
}

// Copies the whole disk into the new layer file, as one extent. It is for a disk that has more extents than
// the VMM takes.
Result<> flatten(const Disk& base, DiskMap& map, int layer_file) {
  const std::uint64_t start = TRY(size_of(layer_file));
  for (const Extent& extent : map.extents) TRY(append(base, extent, layer_file, start + extent.start));
  TRY(check(::ftruncate(layer_file, static_cast<off_t>(start + map.size)), "cannot extend a disk"));
  map.extents = {{0, map.size, base.files.size(), start}};
  return {};
}

// Drops the layer files that no extent uses. If too many are left, the least used is copied into the new one.
Result<> limit_layer_files(const Disk& base, DiskMap& map, int layer_file) {
  const std::uint64_t own = base.files.size();
  std::map<std::uint64_t, std::uint64_t> seen{{own, UINT64_MAX}};
  for (const Extent& extent : map.extents) {
    if (extent.file != own) seen[extent.file] += extent.size;
  }
  if (seen.size() > max_layer_files)
    seen.erase(std::ranges::min_element(seen, {}, [](const auto& entry) { return entry.second; }));
  for (Extent& extent : map.extents) {
    if (!seen.contains(extent.file)) {
      const std::uint64_t end = TRY(size_of(layer_file));
      TRY(append(base, extent, layer_file, end));
      extent = {extent.start, extent.size, own, end};
    }
    extent.file = std::distance(seen.begin(), seen.find(extent.file));
  }
  std::vector<std::string> names;
  names.reserve(seen.size());
  for (const auto& [number, bytes] : seen) names.push_back(map.files[number]);
  map.files = std::move(names);
  return {};
}

}  // namespace

Result<NewLayer> add_layer(const DiskStore& store, const Draft& draft, const Disk& base, const Filler& fill,
                           bool confined) {
  const std::string file = "layer-" + random_hex(8);
  const Fd layer_file = TRY(open_at(draft.folder(), file, O_RDWR | O_CREAT | O_EXCL));
  Written written = TRY(write_layer_file(layer_file.get(), base, fill, confined));
  DiskRecord record{base.id, {written.size, base.map.files, std::move(written.extents)}};
  DiskMap& map = record.map;
  map.files.emplace_back();
  // A hostile layer may have taken control of its reader, which could then name any file's bytes.
  if (!is_well_formed(map) || map.size > erofs::max_disk_bytes)
    return fail("the layer's reader made a bad disk");
  if (map.extents.size() > snapshot::max_extents) TRY(flatten(base, map, layer_file.get()));
  TRY(limit_layer_files(base, map, layer_file.get()));

  // Start writing the layer file out now, so that this overlaps with the hashing.
  ::sync_file_range(layer_file.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  map.files.back() = TRY(hash_content(layer_file.get()));
  TRY(check(::fchmod(layer_file.get(), layer_file_mode), "cannot set the disk's mode"));
  TRY(check(::fdatasync(layer_file.get()), "cannot flush the disk"));
  return NewLayer{TRY(store.add(draft, file, record)), std::move(written.note)};
}

}  // namespace mayfly::rootfs
