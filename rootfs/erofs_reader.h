// Reads back a disk that ErofsWriter made. It knows no other EROFS layout.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "rootfs/disk.h"
#include "rootfs/erofs_format.h"
#include "rootfs/file_tree.h"
#include "rootfs/stream.h"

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
    std::uint64_t record_size;  // of the inode, and of what follows it in place
    bool is_inline;
  };

  // Inode numbers by name, without "." and "..".
  using Listing = std::map<std::string, std::uint64_t, std::less<>>;

  // The disk must outlive the reader.
  explicit ErofsReader(int file);
  explicit ErofsReader(const Disk& disk);

  Result<File> root() const;
  Result<File> open(std::uint64_t nid) const;

  // Empty if `folder` is no folder.
  Result<Listing> list(const File& folder) const;

  // Empty if there is no such name, or `folder` is no folder.
  Result<std::optional<File>> find(const File& folder, std::string_view name);
  // The same for a path from the root. It follows no symlink.
  Result<std::optional<File>> look_up(std::string_view path);

  Stream read(const File& file) const;
  Result<std::string> read_all(const File& file) const;

 private:
  Result<> read_at(std::uint64_t offset, std::span<char> buffer) const;

  std::function<Result<>(std::uint64_t, std::span<char>)> read_disk_;
  std::unordered_map<std::uint64_t, Listing> listings_;  // each folder is decoded once
};

}  // namespace mayfly::rootfs
