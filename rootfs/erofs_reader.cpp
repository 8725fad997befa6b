#include "rootfs/erofs_reader.h"

#include "lib/base/bytes.h"
#include "lib/base/sparse.h"
#include "lib/base/text.h"

namespace mayfly::rootfs {
namespace {

// More than any folder that the writer can make, so a larger size means damage and is not allocated.
constexpr std::uint64_t max_listing_bytes = 2 * max_tree_text_bytes;

Failure damaged() { return with_hint(fail("the base image's disk is damaged"), "import or pull it again"); }

}  // namespace

ErofsReader::ErofsReader(int file) : read_disk_(std::bind_front(mayfly::read_at, file)) {}

ErofsReader::ErofsReader(const Disk& disk) : read_disk_(std::bind_front(&Disk::read_at, &disk)) {}

Result<> ErofsReader::read_at(std::uint64_t offset, std::span<char> buffer) const {
  if (!read_disk_(offset, buffer)) return damaged();
  return {};
}

Result<std::optional<ErofsReader::File>> ErofsReader::look_up(std::string_view path) {
  std::optional found = TRY(root());
  for (const auto name : split(path, '/')) {
    if (found) found = TRY(find(*found, name));
  }
  return found;
}

Stream ErofsReader::read(const File& file) const {
  return [this, offset = file.data_offset,
          left = file.size](std::span<char> buffer) mutable -> Result<std::size_t> {
    const std::size_t count = std::min(left, buffer.size());
    if (count > 0) TRY(read_at(offset, buffer.first(count)));
    offset += count;
    left -= count;
    return count;
  };
}

Result<ErofsReader::File> ErofsReader::root() const {
  erofs::SuperBlock super{};
  TRY(read_at(erofs::super_block_offset, writable_bytes_of(super)));
  if (super.magic != erofs::magic) return damaged();
  return open(super.root_nid);
}

Result<ErofsReader::File> ErofsReader::open(std::uint64_t nid) const {
  const std::uint64_t offset = nid * erofs::slot_size;
  erofs::Inode inode{};
  TRY(read_at(offset, writable_bytes_of(inode)));
  if (inode.format != erofs::plain_format && inode.format != erofs::inline_format) return damaged();
  std::string xattrs(erofs::xattr_bytes(inode.xattr_count), '\0');
  TRY(read_at(offset + sizeof inode, xattrs));
  const bool is_inline = inode.format == erofs::inline_format;
  auto decoded = TRY(erofs::decode_xattrs(xattrs));
  return File{.nid = nid,
              .type = static_cast<mode_t>(inode.mode & S_IFMT),
              .attributes = {.mode = inode.mode,
                             .uid = inode.uid,
                             .gid = inode.gid,
                             .mtime = {inode.mtime, inode.mtime_nsec},
                             .xattrs = std::move(decoded)},
              .links = inode.links,
              .device = inode.block_or_device,
              .size = inode.size,
              .data_offset = is_inline ? offset + sizeof inode + xattrs.size()
                                       : inode.block_or_device * erofs::block_size,
              .record_size = sizeof inode + xattrs.size() + (is_inline ? inode.size : 0),
              .is_inline = is_inline};
}

Result<std::string> ErofsReader::read_all(const File& file) const {
  if (file.size > max_listing_bytes) return damaged();
  std::string bytes(file.size, '\0');
  TRY(read_at(file.data_offset, bytes));
  return bytes;
}

Result<ErofsReader::Listing> ErofsReader::list(const File& folder) const {
  Listing listing;
  if (folder.type != S_IFDIR) return listing;
  const std::string bytes = TRY(read_all(folder));
  const auto entries = TRY(erofs::decode_directory(bytes));
  for (const auto& entry : entries) {
    if (entry.name != "." && entry.name != "..") listing.emplace_hint(listing.end(), entry.name, entry.nid);
  }
  return listing;
}

Result<std::optional<ErofsReader::File>> ErofsReader::find(const File& folder, std::string_view name) {
  const auto [cached, is_new] = listings_.try_emplace(folder.nid);
  Listing& listing = cached->second;
  if (is_new) listing = TRY(list(folder));
  const auto found = listing.find(name);
  if (found == listing.end()) return std::nullopt;
  return TRY(open(found->second));
}

}  // namespace mayfly::rootfs
