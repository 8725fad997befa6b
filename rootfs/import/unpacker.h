// Turns tars into stored disks, and unpacks none that the store has already.
#pragma once

#include "rootfs/import/manifest.h"
#include "rootfs/import/new_image.h"

namespace mayfly::rootfs {

// The size limit applies to all its tars together, and separately to the files in them, because a small tar
// can hold a huge sparse file.
class Unpacker {
 public:
  Unpacker(const DiskStore& store, const Draft& draft, const ImageOptions& options)
      : store_(store),
        draft_(draft),
        options_(options),
        tar_bytes_(options.max_bytes),
        file_bytes_(options.max_bytes) {}

  Result<Disk> unpack_layers(const Bundle& bundle, const std::vector<Layer>& layers);

  // A whole tree in one tar.
  Result<Disk> unpack_root(const Blob& blob, bool may_be_compressed = false);

  // The same for one that may be compressed. Empty if the file does not start as a tar does.
  Result<std::optional<Disk>> unpack_if_tar(const Blob& blob);

  // The stored disk that has the most of these layers, counting from the first, and how many it has.
  std::pair<Disk, std::size_t> find_stored(const std::vector<Layer>& layers) const;

 private:
  // Returns the tar's diff_id.
  using Reader = std::function<Result<std::string>(ErofsWriter&)>;

  Result<Disk> add(const Disk& base, const Reader& read);
  Result<std::string> read_layer(Stream stored, const Layer& layer, ErofsWriter& writer);
  Result<std::string> read_tar(Stream unchecked, ErofsWriter& writer, bool is_root);

  const DiskStore& store_;
  const Draft& draft_;
  const ImageOptions& options_;
  Budget tar_bytes_;
  Budget file_bytes_;
};

}  // namespace mayfly::rootfs
