// Follows a mount's entries by their inodes, to tell the host where the task has moved those that it has.
// Without that, a move to a path that never leaves the guest would look like a removal.
#pragma once

#include <sys/stat.h>

#include <compare>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly::agent {

// An overlay marks the inode numbers of its disk where it can, and an entry keeps its number when it is
// copied up: see guest-kernel-config/overlay-inode-numbers.patch.
inline constexpr std::uint64_t disk_inode_mark = 1U << 31;
constexpr std::uint64_t inode_in_overlay(std::uint64_t on_disk) {
  return on_disk < 1U << 30 ? on_disk | disk_inode_mark : on_disk;
}

// Any thread may call these.
class MoveTracker {
 public:
  // The scratch disk gives a freed inode's number to the next new file, so the time of birth counts too.
  struct Identity {
    std::uint64_t inode = 0;
    std::int64_t born_ns = 0;
    auto operator<=>(const Identity&) const = default;
  };
  using Places = std::map<Identity, std::string>;

  // The host has, or is about to get, this entry at `path`. It is added to `seen`, if that is given.
  void note(int folder, const std::string& name, const std::string& path, Places* seen = nullptr);
  // The disk has this entry at `path`, and the mount does not.
  void note_gone(const struct stat& on_disk, const std::string& path);

  // Each old path with its new one, except for what went along with its folder. `seen` is what a whole scan
  // has found. An entry that is missing from it is searched for once, and its last place is remembered.
  Result<std::vector<std::pair<std::string, std::string>>> find_moves(int merged, int upper,
                                                                      const Places& seen);

 private:
  struct Entry {
    Identity identity;
    std::string now;  // empty until it has been found
    bool is_searched = false;
  };

  std::mutex mutex_;
  std::map<std::pair<std::string, mode_t>, Entry> entries_;  // by path and type
};

}  // namespace mayfly::agent
