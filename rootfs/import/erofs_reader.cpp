#include "rootfs/import/erofs_reader.h"

namespace mayfly::rootfs {
namespace {

// More than any folder that the writer can make, so a larger size means damage and is not allocated.
constexpr std::uint64_t max_listing_bytes = 2 * max_tree_text_bytes;

Failure damaged() { return with_hint(fail("the base image's disk is damaged"), "import or pull it again"); }

}  // namespace

Result<> ErofsReader::read_at(std::uint64_t offset, std::span<char> buffer) const {
  if (!read_fully(read_range(disk_, offset, buffer.size()), buffer)) return damaged();
  return {};
}

Result<ErofsReader::File> ErofsReader::root() const {
  erofs::SuperBlock super{};
  TRY(read_at(erofs::super_block_offset, erofs::buffer_of(super)));
  if (super.magic != erofs::magic) return damaged();
  return open(super.root_nid);
}

Result<ErofsReader::File> ErofsReader::open(std::uint64_t nid) const {
  const std::uint64_t offset = nid * erofs::slot_size;
  erofs::Inode inode{};
  TRY(read_at(offset, erofs::buffer_of(inode)));
  if (inode.format != erofs::plain_format && inode.format != erofs::inline_format) return damaged();
  std::string xattrs(erofs::xattr_bytes(inode.xattr_count), '\0');
  TRY(read_at(offset + sizeof inode, xattrs));
  return File{.nid = nid,
              .type = static_cast<mode_t>(inode.mode & S_IFMT),
              .attributes = {.mode = inode.mode,
                             .uid = inode.uid,
                             .gid = inode.gid,
                             .mtime = {inode.mtime, inode.mtime_nsec},
                             .xattrs = TRY(erofs::decode_xattrs(xattrs))},
              .links = inode.links,
              .device = inode.block_or_device,
              .size = inode.size,
              .data_offset = inode.format == erofs::inline_format
                                 ? offset + sizeof inode + xattrs.size()
                                 : inode.block_or_device * erofs::block_size};
}

Result<std::string> ErofsReader::read_all(const File& file) const {
  if (file.size > max_listing_bytes) return damaged();
  std::string bytes(file.size, '\0');
  TRY(read_at(file.data_offset, bytes));
  return bytes;
}

Result<std::optional<ErofsReader::File>> ErofsReader::find(const File& folder, std::string_view name) {
  if (folder.type != S_IFDIR) return std::nullopt;
  const auto [cached, is_new] = listings_.try_emplace(folder.nid);
  Listing& listing = cached->second;
  if (is_new) {
    const std::string bytes = TRY(read_all(folder));
    const auto entries = TRY(erofs::decode_directory(bytes));
    for (const auto& entry : entries) listing.emplace_hint(listing.end(), entry.name, entry.nid);
  }
  const auto found = listing.find(name);
  if (found == listing.end()) return std::nullopt;
  return TRY(open(found->second));
}

}  // namespace mayfly::rootfs
