// Writes a read-only disk, as uncompressed EROFS, in one pass.
//
// Why not squashfs: on 50,000 small files, tar took 0.83 s and tar | sqfstar 2.24 s before any hashing;
// squashfs drops nanosecond times; and one pass lets the caller hash exactly the bytes that go in.
//
// File data goes to the output as it is added, so memory does not grow with file size. The names stay in
// memory, within the limits in file_tree.h, until finish() writes the folders. The same calls in the same
// order give the same bytes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "lib/base/result.h"
#include "rootfs/disk.h"
#include "rootfs/file_tree.h"

namespace mayfly::rootfs {

// One entry's stored extended attributes together: more than ext4 holds.
inline constexpr std::size_t max_xattr_bytes = 6144;

// Paths are as FileTree takes them. A missing parent becomes a folder of root's with mode 0755 and time 0;
// add_directory() sets a folder's attributes at any time, the root's ("") too. Any other addition replaces
// what had its path. After a failure, discard the writer and its output.
class ErofsWriter {
 public:
  // Fills all of the buffer with the file's next bytes. Not called for an empty file.
  using Source = std::function<Result<>(std::span<char> buffer)>;

  // `output` is an empty regular file, which must stay open until finish(). Zero blocks are left as holes.
  explicit ErofsWriter(int output);
  ~ErofsWriter();

  // Before anything is added: starts with the base's tree, as a lower layer. The output then becomes a layer
  // file with only the blocks that differ, and a file that stays keeps its inode number. `base` must outlive
  // this.
  Result<> build_on(const Disk& base);

  // In place of build_on(): the output is not empty, but a disk from an earlier writer, which is changed in
  // place. Only the folders that are touched are read, so tree() knows no others.
  Result<> amend();

  // Before any file is added: no file's data shares a block with anything else. A small file then takes a
  // whole block, where it would have lain beside its inode.
  void keep_files_apart();
  // With that, where the data of the file that was added last begins.
  std::uint32_t newest_first_block() const;

  // These two are for a disk that is amended. look_up() loads the folders on the way to the path into tree().
  // remove() does that too, and then removes the entry.
  Result<> look_up(std::string_view path);
  Result<> remove(std::string_view path);

  // Of a file that has been added, or is on a disk that is amended; 0 if there is none.
  Result<std::uint64_t> inode_number(std::string_view path);
  // The base's file with this inode number.
  const FileTree::Node& base_file(std::uint64_t nid) const;

  Result<> add_directory(std::string_view path, const Attributes& attributes);
  Result<> add_file(std::string_view path, const Attributes& attributes, std::uint64_t size,
                    const Source& source);
  Result<> add_file(std::string_view path, const Attributes& attributes, std::string_view content);
  Result<> add_symlink(std::string_view path, const Attributes& attributes, std::string_view target);
  Result<> add_hard_link(std::string_view path, std::string_view existing);

  // `type` is S_IFCHR, S_IFBLK, S_IFIFO or S_IFSOCK.
  Result<> add_special(std::string_view path, const Attributes& attributes, mode_t type, dev_t device = 0);

  // For looking up and removing entries. What has lost its last name is erased from the disk by finish().
  FileTree& tree();

  // Returns the disk's size, a multiple of 4096. Does not sync.
  Result<std::uint64_t> finish();

  // After finish(): where the disk's bytes are. The output's number comes after those of the base's layer
  // files.
  Extents extents() const;

 private:
  class Layout;
  std::unique_ptr<Layout> layout_;
};

}  // namespace mayfly::rootfs
