// Reads back a disk that ErofsWriter made. It knows no other EROFS layout.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "rootfs/erofs_format.h"
#include "rootfs/file_tree.h"
#include "rootfs/import/stream.h"

namespace mayfly::rootfs {

class ErofsReader {
 public:
  struct File {
    std::uint64_t nid;
    mode_t type;
    Attributes attributes;
    std::uint32_t links;
    dev_t device;
    std::uint64_t size;
    std::uint64_t data_offset;
  };

  explicit ErofsReader(int disk) : disk_(disk) {}

  Result<File> root() const;

  // Empty if there is no such name, or `folder` is no folder.
  Result<std::optional<File>> find(const File& folder, std::string_view name);

  Stream read(const File& file) const { return read_range(disk_, file.data_offset, file.size); }
  Result<std::string> read_all(const File& file) const;

 private:
  using Listing = std::map<std::string, std::uint64_t, std::less<>>;

  Result<> read_at(std::uint64_t offset, std::span<char> buffer) const;
  Result<File> open(std::uint64_t nid) const;

  int disk_;
  std::unordered_map<std::uint64_t, Listing> listings_;  // each folder is decoded once
};

}  // namespace mayfly::rootfs
