// Writes a disk that starts as another one, into a new layer file that holds only what differs. The layer
// file has what was appended, and after that a copy of each block of the base that was changed.
#pragma once

#include <map>

#include "lib/base/sparse.h"
#include "rootfs/disk.h"

namespace mayfly::rootfs {

// Offsets are the disk's. With no base, the layer file is the whole disk.
class DiskOutput {
 public:
  explicit DiskOutput(int layer_file) : layer_file_(layer_file), appended_(layer_file) {}

  // Before any write. The base must outlive this.
  void lay_over(const Disk& base);

  // Instead of lay_over(), for a layer file that is a whole disk of this size already and is changed in
  // place.
  void continue_from(std::uint64_t size) { appended_.continue_from(size); }

  // Only past the base's end.
  Result<std::span<char>> buffer_at(std::uint64_t offset, std::uint64_t size) {
    return appended_.buffer_at(offset - base_size_, size);
  }

  // Nothing within the base may be written until the size is fixed.
  Result<> write_at(std::uint64_t offset, std::string_view bytes);
  void fix_size(std::uint64_t size) { size_ = size; }

  Result<> finish() { return appended_.finish(layer_file_size()); }

  // After finish(): makes a range zero again.
  Result<> erase(std::uint64_t offset, std::uint64_t size);

  // The new layer file's number comes after those of the base's.
  Extents extents() const;

 private:
  std::uint64_t layer_file_size() const { return size_ - base_size_ + copies_.size() * page_size; }
  Result<> change_block(std::uint64_t offset, std::string_view bytes);

  int layer_file_;
  SparseOutput appended_;
  const Disk* base_ = nullptr;
  std::uint64_t base_size_ = 0;
  std::uint64_t size_ = 0;
  std::map<std::uint64_t, std::uint64_t> copies_;  // a block's offset on the disk, and in the layer file
  Ranges dropped_;
};

}  // namespace mayfly::rootfs
