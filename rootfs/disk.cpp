#include "rootfs/disk.h"

#include <algorithm>

#include "lib/base/sparse.h"

namespace mayfly::rootfs {

bool is_well_formed(const DiskMap& map) {
  for (std::uint64_t end = 0; const auto& [start, size, file, offset] : map.extents) {
    // It subtracts, because start + size could wrap.
    if ((start | size | offset) % page_size != 0 || size == 0 || start < end || start > map.size ||
        size > map.size - start || file >= map.files.size())
      return false;
    end = start + size;
  }
  return true;
}

Result<Disk> Disk::of_file(std::string id, Fd file, std::string name) {
  const std::uint64_t size = TRY(size_of(file.get()));
  Disk disk{std::move(id), {size, {std::move(name)}, {{0, size, 0, 0}}}};
  disk.files.push_back(std::move(file));
  return disk;
}

Result<Disk> Disk::open(std::string id, DiskMap map, int folder) {
  if (!is_well_formed(map)) return fail("the map of its disk is damaged");
  Disk disk{std::move(id), std::move(map)};
  std::vector<std::uint64_t> sizes;
  for (const auto& layer_file : disk.map.files) {
    disk.files.push_back(TRY(open_at(folder, layer_file, O_RDONLY)));
    sizes.push_back(TRY(size_of(disk.files.back().get())));
  }
  for (const Extent& extent : disk.map.extents) {
    if (extent.offset > sizes[extent.file] || extent.size > sizes[extent.file] - extent.offset)
      return fail("the layer file {} of its disk is cut short", disk.map.files[extent.file]);
  }
  return disk;
}

Result<Disk> Disk::duplicate() const {
  Disk copy{id, map};
  for (const Fd& file : files) copy.files.push_back(TRY(mayfly::duplicate(file.get())));
  return copy;
}

Result<> Disk::read_at(std::uint64_t offset, std::span<char> into) const {
  if (offset > map.size || into.size() > map.size - offset) return fail("the disk is cut short");
  std::ranges::fill(into, 0);
  for (const Extent& part : within(map.extents, {offset, into.size()}))
    TRY(mayfly::read_at(files[part.file].get(), part.offset, into.subspan(part.start - offset, part.size)));
  return {};
}

}  // namespace mayfly::rootfs
