// One entry of the cache of packed mounts, and how the next version of a mount takes over its disk.
//
// A version is not a layer file over the last one, as an image's layer is. The VMM would be handed the older
// file too, with the bytes of everything that has since been deleted. So a mount's disk is always one file,
// with nothing in it but what the task may see.
#pragma once

#include "workspace/pack/pack.h"

namespace mayfly::workspace {

inline constexpr const char* cached_disk_name = "disk";

// A disk in a new entry's folder, to be packed or amended.
struct DiskDraft {
  static Result<DiskDraft> create(const std::string& folder);

  // Takes the disk out of `entry` if nothing else can see it any more, and else copies it. `entry` must then
  // be dropped. Fails if it is damaged, or so much of its disk has been replaced that it is time for a new
  // one.
  static Result<DiskDraft> inherit(int entry, const std::string& folder);

  // Completes the entry, once the disk holds this packing.
  Result<> describe(const Packing& packing) const;

  std::string folder;
  Fd disk;
  std::optional<Packing> earlier;
  std::uint64_t first_size = 0;  // of an inherited disk, before it was ever amended
};

Result<Manifest> read_cached_manifest(int entry);

}  // namespace mayfly::workspace
