#include "rootfs/disk_output.h"

#include <array>

#include "lib/base/sparse.h"

namespace mayfly::rootfs {

void DiskOutput::lay_over(const Disk& base) {
  base_ = &base;
  base_size_ = base.map.size;
}

Result<> DiskOutput::write_at(std::uint64_t offset, std::string_view bytes) {
  if (offset >= base_size_) return appended_.write_at(offset - base_size_, bytes);
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, page_size - offset % page_size);
    TRY(change_block(offset, part));
    bytes.remove_prefix(part.size());
    offset += part.size();
  }
  return {};
}

Result<> DiskOutput::change_block(std::uint64_t offset, std::string_view bytes) {
  const std::uint64_t start = offset / page_size * page_size;
  std::array<char, page_size> block;
  const auto copy = copies_.find(start);
  TRY(copy == copies_.end() ? base_->read_at(start, block) : read_at(layer_file_, copy->second, block));
  char* place = &block[offset - start];
  if (bytes == std::string_view(place, bytes.size())) return {};
  bytes.copy(place, bytes.size());
  return write_all_at(layer_file_, {block.data(), block.size()},
                      copies_.try_emplace(start, layer_file_size()).first->second);
}

Result<> DiskOutput::erase(std::uint64_t offset, std::uint64_t size) {
  if (size == 0) return {};
  if (offset >= base_size_) return appended_.erase(offset - base_size_, size);
  if ((offset | size) % page_size != 0) return write_at(offset, std::string(size, '\0'));
  dropped_.push_back({offset, size});
  return {};
}

Extents DiskOutput::extents() const {
  const std::uint64_t number = base_ == nullptr ? 0 : base_->files.size();
  Extents own;
  for (const auto& [start, offset] : copies_) {
    if (own.empty() || own.back().end() != start || own.back().offset + own.back().size != offset)
      own.push_back({start, 0, number, offset});
    own.back().size += page_size;
  }
  if (size_ > base_size_) own.push_back({base_size_, size_ - base_size_, number, 0});
  return base_ == nullptr ? own : overlay(without(base_->map.extents, join_ranges(dropped_)), own);
}

}  // namespace mayfly::rootfs
