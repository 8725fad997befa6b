// The part of EROFS that Mayfly's disks use (Linux, fs/erofs/erofs_fs.h): 4096-byte blocks, 64-byte inodes,
// inline extended attributes, and data that is either inline or in one run of blocks.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/result.h"

namespace mayfly::rootfs::erofs {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::uint32_t magic = 0xE0F5E1E2;
inline constexpr std::uint8_t block_bits = 12;
inline constexpr std::uint64_t block_size = 1 << block_bits;
inline constexpr std::uint64_t super_block_offset = 1024;
inline constexpr std::uint64_t max_disk_bytes = block_size * UINT32_MAX;

// An inode's number, its "nid", is its offset on the disk in these units.
inline constexpr std::uint64_t slot_size = 32;

// Bit 0 marks the 64-byte inode; the bits above it give the data's layout.
inline constexpr std::uint16_t plain_format = 1;
inline constexpr std::uint16_t inline_format = 1 | 2 << 1;

struct SuperBlock {
  std::uint32_t magic;
  std::uint32_t checksum;
  std::uint32_t compatible_features;
  std::uint8_t block_bits;
  std::uint8_t extra_slots;
  std::uint16_t root_nid;
  std::uint64_t inodes;
  std::uint64_t build_time;
  std::uint32_t build_time_nsec;
  std::uint32_t blocks;
  std::uint32_t metadata_block;
  std::uint32_t xattr_block;
  std::array<char, 16> uuid;
  std::array<char, 64> unused;
};
static_assert(sizeof(SuperBlock) == 128);

struct Inode {
  std::uint16_t format;
  std::uint16_t xattr_count;
  std::uint16_t mode;
  std::uint16_t reserved;
  std::uint64_t size;
  std::uint32_t block_or_device;
  std::uint32_t number;
  std::uint32_t uid;
  std::uint32_t gid;
  std::int64_t mtime;
  std::uint32_t mtime_nsec;
  std::uint32_t links;
  std::array<char, 16> unused;
};
static_assert(sizeof(Inode) == 64);

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

using Xattrs = std::map<std::string, std::string>;

// What follows an inode. Leaves out all but security.capability and user.*.
Result<std::string> encode_xattrs(const Xattrs& xattrs);
Result<Xattrs> decode_xattrs(std::string_view bytes);

// Between the encoded size and Inode::xattr_count.
constexpr std::uint16_t xattr_count(std::size_t bytes) {
  return bytes == 0 ? 0 : static_cast<std::uint16_t>((bytes - 8) / 4);
}
constexpr std::size_t xattr_bytes(std::uint16_t count) { return count == 0 ? 0 : 8 + std::size_t{count} * 4; }

struct DirectoryEntry {
  std::string_view name;
  std::uint64_t nid;
  std::uint32_t type;  // S_IFREG and so on; not decoded
};

// The entries are sorted by name, "." and ".." among them. Decoded names point into `bytes`.
std::string encode_directory(std::span<const DirectoryEntry> entries);
Result<std::vector<DirectoryEntry>> decode_directory(std::string_view bytes);

}  // namespace mayfly::rootfs::erofs
