// One walk over a mount, to find what to pack and whether a cached disk still holds it. It reads the content
// only of files on a filesystem in memory, such as tmpfs.
#pragma once

#include <deque>
#include <set>
#include <string>

#include "workspace/manifest.h"
#include "workspace/mounts.h"
#include "workspace/pack/filter.h"

namespace mayfly::workspace {

// The entries that need more than copying.
enum class GitRole : std::uint8_t { none, folder, pointer, back_pointer, config, index, log };

// Any change to an entry changes its stamp, once that has settled. Nothing can set a ctime back. The device's
// number is left out, since it changes across boots.
struct Stamp {
  bool operator==(const Stamp&) const = default;

  std::uint64_t mode_and_role = 0;  // 0 in a stamp that vouches for nothing
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::uint64_t modified_ns = 0;
  std::uint64_t changed_ns = 0;
  // A hash, for a file on tmpfs. There a write through a mapping may leave all of the above as it is.
  std::uint64_t content = 0;
  void fields(auto& visit) { visit(mode_and_role, inode, size, modified_ns, changed_ns, content); }
};

struct ScanEntry {
  std::string path;
  mode_t mode = 0;
  timespec mtime{};
  GitRole role = GitRole::none;
  bool included = false;
  bool has_other_names = false;
  Stamp stamp;

  // Until then a write might leave the stamp as it is.
  std::chrono::system_clock::time_point settled_at;
};

// A disk that a guest will mount may be cached, so its scan must miss no change.
enum class ScanFor { guests_disk, one_use };

struct Scan {
  ScanFor purpose = ScanFor::one_use;
  std::deque<ScanEntry> entries;  // a folder comes before what is in it
  std::map<std::string, Withheld, std::less<>> withheld;
  bool has_git = false;

  std::string digest;                                // of the names and the stamps
  std::chrono::system_clock::time_point settled_at;  // the latest of the entries'
};

class IgnoreRules;

// Given rules, it withholds what they ignore, and does not walk it. With `only`, it has just what is at or
// under those paths, and the folders above them.
Result<Scan> scan_mount(const Mount& mount, int root, const Filter& filter,
                        ScanFor purpose = ScanFor::one_use, IgnoreRules* ignoring = nullptr,
                        const std::set<std::string>* only = nullptr);

// Of an entry as it is now, but for its content.
Stamp stamp_of(const struct stat& status, GitRole role);

}  // namespace mayfly::workspace
