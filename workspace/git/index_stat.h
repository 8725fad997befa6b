// Git takes a tracked file for unchanged, without reading it, if its times, size and inode are those in the
// index. The host's index has the values of the host's files. This replaces them with those that the guest
// will see, but only for files that are known to have the content that the index names. So git in the guest
// misses no edit, whether it was made before the packing or after.
#pragma once

#include <functional>

#include "lib/git/index.h"
#include "workspace/pack/scan.h"

namespace mayfly::workspace {

// The files on one mount's disk.
class PackedFiles {
 public:
  // Gives a file's inode number on the disk, or 0 if it is not there.
  using FindInode = std::function<std::uint64_t(std::string_view path)>;
  // The scan must outlive this.
  PackedFiles(int root, const Scan& scan, FindInode find_inode);

  // `work_tree` is a folder of the mount, and `written` is the time of the host's index. Returns the time
  // that the guest's index must have.
  timespec describe_in(GitIndex& index, const std::string& work_tree, timespec written) const;

 private:
  bool is_as_staged(const ScanEntry& file, const IndexEntry& entry, timespec written) const;
  std::string hash_as_blob(const ScanEntry& file, std::size_t hash_bytes) const;

  int root_;
  std::unordered_map<std::string_view, const ScanEntry*> scanned_;
  FindInode find_inode_;
};

}  // namespace mayfly::workspace
