#include "rootfs/erofs_format.h"

#include <sys/stat.h>

#include "lib/base/bytes.h"
#include "rootfs/erofs_writer.h"

namespace mayfly::rootfs::erofs {
namespace {

constexpr std::size_t xattr_header_size = 12;
constexpr std::uint8_t user_index = 1;
constexpr std::uint8_t security_index = 6;

struct XattrEntry {
  std::uint8_t name_size;
  std::uint8_t prefix_index;
  std::uint16_t value_size;
};

struct [[gnu::packed]] Dirent {
  std::uint64_t nid;
  std::uint16_t name_offset;
  std::uint8_t file_type;
  std::uint8_t reserved;
};

template <typename T>
T load(std::string_view bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

bool is_stored(std::string_view name) {
  // An overlay mounted with `userxattr` obeys user.overlay.*, so an image could use those to redirect files.
  return name == "security.capability" ||
         (name.starts_with("user.") && name != "user." && !name.starts_with("user.overlay."));
}

std::uint8_t file_type(std::uint32_t type) {
  switch (type) {
    case S_IFREG: return 1;
    case S_IFDIR: return 2;
    case S_IFCHR: return 3;
    case S_IFBLK: return 4;
    case S_IFIFO: return 5;
    case S_IFSOCK: return 6;
    default: return 7;
  }
}

std::size_t count_fitting_a_block(std::span<const DirectoryEntry> entries) {
  std::size_t count = 0;
  for (std::size_t used = 0; count < entries.size(); ++count) {
    used += sizeof(Dirent) + entries[count].name.size();
    if (used > block_size) break;
  }
  return count;
}

Result<> decode_block(std::string_view block, std::vector<DirectoryEntry>& entries) {
  const std::size_t count = load<Dirent>(block).name_offset / sizeof(Dirent);
  if (count == 0 || count * sizeof(Dirent) > block.size()) return fail("a folder is damaged");
  for (std::size_t i = 0; i < count; ++i) {
    const auto entry = load<Dirent>(block.substr(i * sizeof(Dirent)));
    const std::size_t end =
        i + 1 < count ? load<Dirent>(block.substr((i + 1) * sizeof(Dirent))).name_offset : block.size();
    if (entry.name_offset >= end || end > block.size()) return fail("a folder is damaged");
    const std::string_view name = block.substr(entry.name_offset, end - entry.name_offset);
    entries.push_back({name.substr(0, name.find('\0')), entry.nid, 0});
  }
  return {};
}

}  // namespace

Result<std::string> encode_xattrs(const Xattrs& xattrs) {
  std::string bytes;
  for (const auto& [name, value] : xattrs) {
    if (!is_stored(name)) continue;
    if (name.size() > max_name_bytes) return fail("an extended attribute's name is too long");
    if (bytes.empty()) bytes.resize(xattr_header_size);
    const std::string_view suffix = std::string_view(name).substr(name.find('.') + 1);
    bytes += bytes_of(XattrEntry{static_cast<std::uint8_t>(suffix.size()),
                                 name.starts_with("user.") ? user_index : security_index,
                                 static_cast<std::uint16_t>(value.size())});
    bytes.append(suffix).append(value);
    bytes.resize(round_up(bytes.size(), sizeof(XattrEntry)));
    if (bytes.size() > max_xattr_bytes) {
      return fail("its extended attributes come to more than {} bytes", max_xattr_bytes);
    }
  }
  return bytes;
}

Result<Xattrs> decode_xattrs(std::string_view bytes) {
  Xattrs xattrs;
  for (std::size_t at = xattr_header_size; at < bytes.size();) {
    const auto entry = load<XattrEntry>(bytes.substr(at));
    const std::size_t name_at = at + sizeof entry;
    const std::size_t value_at = name_at + entry.name_size;
    at = round_up(value_at + entry.value_size, sizeof entry);
    if (at > bytes.size()) return fail("extended attributes are damaged");
    std::string name = entry.prefix_index == user_index ? "user." : "security.";
    xattrs[name.append(bytes.substr(name_at, entry.name_size))] = bytes.substr(value_at, entry.value_size);
  }
  return xattrs;
}

// Each block holds its entries, and then their names with nothing between them.
std::string encode_directory(std::span<const DirectoryEntry> entries) {
  std::string bytes;
  while (!entries.empty()) {
    const auto block = entries.first(count_fitting_a_block(entries));
    bytes.resize(round_up(bytes.size(), block_size));
    std::size_t name_offset = block.size() * sizeof(Dirent);
    for (const DirectoryEntry& entry : block) {
      bytes += bytes_of(Dirent{entry.nid, static_cast<std::uint16_t>(name_offset), file_type(entry.type), 0});
      name_offset += entry.name.size();
    }
    for (const DirectoryEntry& entry : block) bytes += entry.name;
    entries = entries.subspan(block.size());
  }
  return bytes;
}

Result<std::vector<DirectoryEntry>> decode_directory(std::string_view bytes) {
  std::vector<DirectoryEntry> entries;
  for (std::size_t at = 0; at < bytes.size(); at += block_size) {
    TRY(decode_block(bytes.substr(at, block_size), entries));
  }
  return entries;
}

}  // namespace mayfly::rootfs::erofs
