// A read-only disk that is put together from layer files. Those never change, and other disks share them.
#pragma once

#include <string>

#include "lib/base/extents.h"
#include "lib/base/fd.h"

namespace mayfly::rootfs {

// Each layer file takes a descriptor in the VMM and in the sandbox's owner.
inline constexpr std::size_t max_layer_files = 32;

// This is stored data, in the image store and in checkpoints.
struct DiskMap {
  std::uint64_t size = 0;
  std::vector<std::string> files;  // the layer files' names
  Extents extents;                 // what lies between them is zeros
  MAYFLY_STORED("disk map", size, files, extents)
};

// It stays usable if its layer files are removed. A default-constructed Disk is empty, and has no id.
struct Disk {
  static Result<Disk> of_file(std::string id, Fd file, std::string name);

  // Refuses a map that names bytes which its layer files lack.
  static Result<Disk> open(std::string id, DiskMap map, int folder);

  Result<Disk> duplicate() const;

  bool is_one_file() const { return files.size() == 1 && map.extents == Extents{{0, map.size, 0, 0}}; }

  Result<> read_at(std::uint64_t offset, std::span<char> into) const;

  std::string id;  // the same id always means the same bytes
  DiskMap map;
  std::vector<Fd> files;  // the layer files, open for reading
};

// Whether the extents are whole pages, in order and within the disk, and name only the layer files that it
// has.
bool is_well_formed(const DiskMap& map);

}  // namespace mayfly::rootfs
