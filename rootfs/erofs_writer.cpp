// The disk is laid out in the order of the calls. Blocks of file data alternate with blocks of inodes, which
// also hold the small files. Folders come last, except for the root's inode, whose number must fit in 16
// bits. On a base, all that is new comes after the base's end, and its folders are rewritten where they are.
// The same goes for a disk that is amended.
#include "rootfs/erofs_writer.h"

#include <sys/sysmacros.h>

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/base/sparse.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "rootfs/disk_output.h"
#include "rootfs/erofs_reader.h"

namespace mayfly::rootfs {
namespace {

using erofs::block_size;
using erofs::round_up;
using Node = FileTree::Node;

constexpr std::uint64_t root_offset = erofs::super_block_offset + sizeof(erofs::SuperBlock);
constexpr std::uint64_t first_free_offset = 2 * block_size;
static_assert(root_offset + sizeof(erofs::Inode) + max_xattr_bytes <= first_free_offset);

// Inline data may not cross a block's end. Past half a block it would save little, and spread the inodes.
constexpr std::uint64_t max_inline_record = block_size / 2;
static_assert(root_offset + max_inline_record <= block_size);

// An overlay keeps hard links together only over a filesystem that it can tell apart by UUID.
constexpr std::array<char, 16> disk_uuid{"mayfly-erofs-v1"};

// An inode and its extended attributes, before they have a place.
struct Record {
  std::uint64_t header_size() const { return sizeof inode + xattrs.size(); }
  bool is_inline() const { return inode.size > 0 && header_size() + inode.size <= room; }
  std::uint64_t size() const { return header_size() + (is_inline() ? inode.size : 0); }

  erofs::Inode inode{.mode = S_IFDIR | 0755, .links = 1};
  std::string xattrs;
  std::uint64_t room = max_inline_record;
};

struct Placement {
  std::uint64_t inode = 0;
  std::uint32_t record_size = 0;
  std::uint32_t first_block = 0;
  std::uint32_t blocks = 0;
  std::uint32_t links = 0;  // counted by finish(), on top of those in folders that were not read
  std::uint32_t written_links = 1;
};

Result<Record> make_record(const Attributes& attributes, std::uint32_t type) {
  const bool valid_nsec = attributes.mtime.tv_nsec >= 0 && attributes.mtime.tv_nsec < 1'000'000'000;
  auto xattrs = TRY(erofs::encode_xattrs(attributes.xattrs));
  Record record{.xattrs = std::move(xattrs)};
  record.inode.xattr_count = erofs::xattr_count(record.xattrs.size());
  record.inode.mode = static_cast<std::uint16_t>(type | (attributes.mode & 07777));
  record.inode.uid = attributes.uid;
  record.inode.gid = attributes.gid;
  record.inode.mtime = attributes.mtime.tv_sec;
  record.inode.mtime_nsec = valid_nsec ? static_cast<std::uint32_t>(attributes.mtime.tv_nsec) : 0;
  return record;
}

ErofsWriter::Source source_of(std::string_view bytes) {
  return [bytes](std::span<char> buffer) mutable -> Result<> {
    bytes.remove_prefix(bytes.copy(buffer.data(), buffer.size()));
    return {};
  };
}

}  // namespace

class ErofsWriter::Layout {
 public:
  explicit Layout(int output) : file_(output), output_(output) {}

  FileTree& tree() { return tree_; }
  Extents extents() const { return output_.extents(); }
  const Node& base_file(std::uint64_t nid) const { return *base_files_.at(nid); }

  Result<> build_on(const Disk& base) {
    reader_.emplace(base);
    output_.lay_over(base);
    end_ = base.map.size;
    TRY(load(TRY(reader_->root()), ""));
    TRY(read_beneath(tree_.root(), ""));
    tree_.next_layer();
    return {};
  }

  Result<> amend() {
    erofs::SuperBlock super{};
    TRY(read_at(file_, erofs::super_block_offset, writable_bytes_of(super)));
    end_ = TRY(size_of(file_));
    if (end_ != super.blocks * block_size) return fail("the disk is damaged");
    output_.continue_from(end_);
    unread_inodes_ = super.inodes;
    TRY(load(TRY(reader_.emplace(file_).root()), ""));
    return read_folder(tree_.root(), "");
  }

  Result<> look_up(std::string_view path) {
    if (unread_.empty()) return {};
    const Node* node = &tree_.root();
    std::string reached;
    for (const auto name : split(path, '/')) {
      node = node->child(name);
      if (node == nullptr) break;
      TRY(read_folder(*node, reached.append("/").append(name)));
    }
    return {};
  }

  Result<std::uint64_t> inode_number(std::string_view path) {
    TRY(look_up(path));
    const Node* node = tree_.find(path);
    return node == nullptr ? 0 : nid(*node);
  }

  // What lies beneath has to be known, to be erased.
  Result<> remove(std::string_view path) {
    TRY(look_up(path));
    if (const Node* node = tree_.find(path)) TRY(read_beneath(*node, std::string(path)));
    tree_.remove(path);
    return {};
  }

  Result<> add_directory(std::string_view path, Record record) {
    TRY(look_up(path));
    TRY(tree_.charge(record.xattrs.size()));
    const Node* node = TRY(tree_.add(path, S_IFDIR));
    folders_[node] = std::move(record);
    return {};
  }

  Result<> add(std::string_view path, Record record, const Source& source, std::string_view target = {}) {
    TRY(look_up(path));
    const Node* node = TRY(tree_.add(path, record.inode.mode & S_IFMT, target));
    if (keeps_files_apart && S_ISREG(record.inode.mode)) record.room = 0;
    TRY(place(*node, record));
    newest_first_block = placement(*node).first_block;
    TRY(write_header(*node, record));
    if (record.is_inline()) {
      std::array<char, max_inline_record> data;
      TRY(source(std::span(data).first(record.inode.size)));
      return output_.write_at(data_offset(*node, record), {data.data(), record.inode.size});
    }
    for (std::uint64_t done = 0; done < record.inode.size;) {
      const auto buffer = TRY(output_.buffer_at(data_offset(*node, record) + done, record.inode.size - done));
      TRY(source(buffer));
      done += buffer.size();
    }
    return {};
  }

  Result<std::uint64_t> finish() {
    TRY(place_folders(tree_.root(), tree_.root()));
    output_.fix_size(end_);
    TRY(write_folders(tree_.root(), tree_.root()));
    TRY(write_link_counts());
    TRY(write_super_block());
    TRY(output_.finish());
    TRY(erase_unlinked());
    return end_;
  }

  bool keeps_files_apart = false;
  std::uint32_t newest_first_block = 0;

 private:
  // Adds one of the base's entries to the tree. A folder is left unread.
  Result<> load(const ErofsReader::File& file, const std::string& path) {
    const bool is_folder = file.type == S_IFDIR;
    const Node* node =
        TRY(tree_.add(path, file.type, file.type == S_IFLNK ? TRY(reader_->read_all(file)) : ""));
    const std::uint64_t blocks = file.is_inline ? 0 : round_up(file.size, block_size) / block_size;
    placement(*node) = {.inode = file.nid * erofs::slot_size,
                        .record_size = static_cast<std::uint32_t>(file.record_size),
                        .first_block = static_cast<std::uint32_t>(file.data_offset / block_size),
                        .blocks = static_cast<std::uint32_t>(blocks),
                        .links = is_folder ? 0 : file.links - 1,
                        .written_links = is_folder ? 1 : file.links};
    unread_inodes_ -= unread_inodes_ > 0 ? 1 : 0;
    if (is_folder) {
      folders_[node] = TRY(make_record(file.attributes, S_IFDIR));
      unread_.emplace(node, file);
    } else {
      base_files_[file.nid] = node;
    }
    return {};
  }

  Result<> read_folder(const Node& folder, const std::string& path) {
    const auto unread = unread_.extract(&folder);
    if (!unread) return {};
    const auto listing = TRY(reader_->list(unread.mapped()));
    for (const auto& [name, nid] : listing) {
      const std::string inner = fmt::format("{}/{}", path, name);
      const auto known = base_files_.find(nid);
      if (known != base_files_.end()) --placement(*known->second).links;
      TRY(known != base_files_.end() ? tree_.link(inner, *known->second)
                                     : load(TRY(reader_->open(nid)), inner));
    }
    return {};
  }

  Result<> read_beneath(const Node& folder, const std::string& path) {
    TRY(read_folder(folder, path));
    for (const auto& [name, entry] : folder.children) {
      if (entry.node->is_directory()) TRY(read_beneath(*entry.node, fmt::format("{}/{}", path, name)));
    }
    return {};
  }

  Placement& placement(const Node& node) {
    if (node.index >= placements_.size()) placements_.resize(node.index + 1);
    return placements_[node.index];
  }

  std::uint64_t nid(const Node& node) { return placement(node).inode / erofs::slot_size; }

  std::uint64_t data_offset(const Node& node, const Record& record) {
    const Placement& at = placement(node);
    return record.is_inline() ? at.inode + record.header_size() : at.first_block * block_size;
  }

  Result<std::uint64_t> take_blocks(std::uint64_t bytes) {
    if (bytes > erofs::max_disk_bytes - end_) {
      return fail("a disk holds at most {}", format_size(erofs::max_disk_bytes));
    }
    return std::exchange(end_, end_ + round_up(bytes, block_size));
  }

  Result<std::uint64_t> take_slots(std::uint64_t bytes) {
    if (next_slot_ + bytes > round_up(next_slot_, block_size)) next_slot_ = TRY(take_blocks(bytes));
    return std::exchange(next_slot_, next_slot_ + round_up(bytes, erofs::slot_size));
  }

  Result<> place(const Node& node, const Record& record) {
    if (record.inode.size > erofs::max_disk_bytes) return fail("it is too large for a disk");
    Placement& at = placement(node);
    at.inode = node.index == 0 ? root_offset : TRY(take_slots(record.size()));
    at.record_size = static_cast<std::uint32_t>(record.size());
    return place_data(at, record);
  }

  Result<> place_data(Placement& at, const Record& record) {
    const std::uint64_t size = record.is_inline() ? 0 : round_up(record.inode.size, block_size);
    if (size == at.blocks * block_size) return {};
    if (at.blocks > 0) vacated_.push_back({.first_block = at.first_block, .blocks = at.blocks});
    at.first_block = static_cast<std::uint32_t>(TRY(take_blocks(size)) / block_size);
    at.blocks = static_cast<std::uint32_t>(size / block_size);
    return {};
  }

  // A folder of the base stays where it is if its inode still fits, so that no other folder has to change.
  Result<> place_folder(const Node& folder, Record& record) {
    Placement& at = placement(folder);
    if (folder.index == 0 && at.record_size > 0)
      at.record_size = std::max(at.record_size, static_cast<std::uint32_t>(record.size()));
    if (record.header_size() <= at.record_size) {
      record.room = std::min<std::uint64_t>(record.room, at.record_size);
      return place_data(at, record);
    }
    if (at.record_size > 0) vacated_.push_back({.inode = at.inode, .record_size = at.record_size});
    return place(folder, record);
  }

  Result<> write_header(const Node& node, Record& record) {
    const Placement& at = placement(node);
    record.inode.format = record.is_inline() ? erofs::inline_format : erofs::plain_format;
    record.inode.number = static_cast<std::uint32_t>(nid(node));
    if (at.blocks > 0) record.inode.block_or_device = at.first_block;
    TRY(output_.write_at(at.inode, bytes_of(record.inode)));
    return output_.write_at(at.inode + sizeof record.inode, record.xattrs);
  }

  std::string listing(const Node& folder, const Node& parent) {
    std::vector<erofs::DirectoryEntry> entries;
    entries.reserve(folder.children.size() + 2);
    for (const auto& [name, entry] : folder.children) {
      entries.push_back({name, nid(*entry.node), entry.node->type});
    }
    for (const auto& [name, node] : {std::pair(".", &folder), std::pair("..", &parent)}) {
      const auto at =
          std::ranges::lower_bound(entries, std::string_view(name), {}, &erofs::DirectoryEntry::name);
      entries.insert(at, {name, nid(*node), S_IFDIR});
    }
    return erofs::encode_directory(entries);
  }

  // A listing's size does not depend on the inode numbers in it, which are not all known yet.
  Result<> place_folders(const Node& folder, const Node& parent) {
    placement(folder).links = 1;
    if (unread_.contains(&folder)) return {};
    Record& record = folders_[&folder];
    record.inode.size = listing(folder, parent).size();
    record.inode.links = 2;
    TRY(place_folder(folder, record));
    for (const auto& [name, entry] : folder.children) {
      if (entry.node->is_directory()) {
        ++record.inode.links;
        TRY(place_folders(*entry.node, folder));
      } else {
        ++placement(*entry.node).links;
      }
    }
    return {};
  }

  Result<> write_folders(const Node& folder, const Node& parent) {
    if (unread_.contains(&folder)) return {};
    Record& record = folders_[&folder];
    TRY(write_header(folder, record));
    // Zeros cover what is left of a longer listing, which would show the names of deleted files.
    const Placement& at = placement(folder);
    std::string names = listing(folder, parent);
    std::string in_place = record.is_inline() ? std::exchange(names, {}) : "";
    in_place.resize(at.record_size - record.header_size());
    names.resize(at.blocks * block_size);
    TRY(output_.write_at(at.inode + record.header_size(), in_place));
    TRY(output_.write_at(at.first_block * block_size, names));
    for (const auto& [name, entry] : folder.children) {
      if (entry.node->is_directory()) TRY(write_folders(*entry.node, folder));
    }
    return {};
  }

  Result<> write_link_counts() {
    for (const Placement& at : placements_) {
      if (at.links > 0 && at.links != at.written_links)
        TRY(output_.write_at(at.inode + offsetof(erofs::Inode, links), bytes_of(at.links)));
    }
    return {};
  }

  Result<> write_super_block() {
    const erofs::SuperBlock super{
        .magic = erofs::magic,
        .block_bits = erofs::block_bits,
        .root_nid = root_offset / erofs::slot_size,
        .inodes = unread_inodes_ + static_cast<std::uint64_t>(std::ranges::count_if(
                                       placements_, [](const Placement& at) { return at.links > 0; })),
        .blocks = static_cast<std::uint32_t>(end_ / block_size),
        .uuid = disk_uuid,
    };
    return output_.write_at(erofs::super_block_offset, bytes_of(super));
  }

  // The guest can read the raw disk, so a file that a later layer deleted must really be gone.
  Result<> erase_unlinked() {
    std::ranges::copy_if(placements_, std::back_inserter(vacated_),
                         [](const Placement& at) { return at.links == 0; });
    for (const Placement& at : vacated_) {
      TRY(output_.erase(at.inode, at.record_size));
      TRY(output_.erase(at.first_block * block_size, at.blocks * block_size));
    }
    return {};
  }

  int file_;
  DiskOutput output_;
  std::optional<ErofsReader> reader_;                          // of the base
  std::unordered_map<const Node*, ErofsReader::File> unread_;  // the base's folders that stay as they are
  std::uint64_t unread_inodes_ = 0;
  FileTree tree_;
  std::deque<Placement> placements_;  // by node index
  std::deque<Placement> vacated_;
  std::unordered_map<const Node*, Record> folders_;
  std::unordered_map<std::uint64_t, const Node*> base_files_;  // by inode number
  std::uint64_t end_ = first_free_offset;
  std::uint64_t next_slot_ = 0;  // in the newest block of inodes
};

ErofsWriter::ErofsWriter(int output) : layout_(std::make_unique<Layout>(output)) {}

ErofsWriter::~ErofsWriter() = default;

Result<> ErofsWriter::add_directory(std::string_view path, const Attributes& attributes) {
  return layout_->add_directory(path, TRY(make_record(attributes, S_IFDIR)));
}

Result<> ErofsWriter::add_file(std::string_view path, const Attributes& attributes, std::uint64_t size,
                               const Source& source) {
  Record record = TRY(make_record(attributes, S_IFREG));
  record.inode.size = size;
  return layout_->add(path, std::move(record), source);
}

Result<> ErofsWriter::add_file(std::string_view path, const Attributes& attributes,
                               std::string_view content) {
  return add_file(path, attributes, content.size(), source_of(content));
}

Result<> ErofsWriter::add_symlink(std::string_view path, const Attributes& attributes,
                                  std::string_view target) {
  Record record = TRY(make_record(attributes, S_IFLNK));
  record.inode.mode = S_IFLNK | 0777;
  record.inode.size = target.size();
  return layout_->add(path, std::move(record), source_of(target), target);
}

Result<> ErofsWriter::add_hard_link(std::string_view path, std::string_view existing) {
  TRY(look_up(path));
  return tree().link(path, existing);
}

Result<> ErofsWriter::add_special(std::string_view path, const Attributes& attributes, mode_t type,
                                  dev_t device) {
  const bool is_device = type == S_IFCHR || type == S_IFBLK;
  if (!is_device && type != S_IFIFO && type != S_IFSOCK) return fail("unknown file type {:o}", type);
  // Linux has 12-bit major and 20-bit minor numbers, which a dev_t and the disk encode in the same 32 bits.
  if (is_device && device > UINT32_MAX) return fail("no device is {}:{}", major(device), minor(device));
  Record record = TRY(make_record(attributes, type));
  record.inode.block_or_device = is_device ? static_cast<std::uint32_t>(device) : 0;
  return layout_->add(path, std::move(record), {});
}

Result<> ErofsWriter::build_on(const Disk& base) { return layout_->build_on(base); }

Result<> ErofsWriter::amend() { return layout_->amend(); }

void ErofsWriter::keep_files_apart() { layout_->keeps_files_apart = true; }

std::uint32_t ErofsWriter::newest_first_block() const { return layout_->newest_first_block; }

Result<> ErofsWriter::look_up(std::string_view path) { return layout_->look_up(path); }

Result<std::uint64_t> ErofsWriter::inode_number(std::string_view path) { return layout_->inode_number(path); }

Result<> ErofsWriter::remove(std::string_view path) { return layout_->remove(path); }

const FileTree::Node& ErofsWriter::base_file(std::uint64_t nid) const { return layout_->base_file(nid); }

Extents ErofsWriter::extents() const { return layout_->extents(); }

FileTree& ErofsWriter::tree() { return layout_->tree(); }

Result<std::uint64_t> ErofsWriter::finish() { return layout_->finish(); }

}  // namespace mayfly::rootfs
