// The names of a filesystem that is being built, in memory. It holds no file data and makes no system call.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <ctime>
#include <deque>
#include <map>
#include <string>
#include <string_view>

#include "lib/base/result.h"

namespace mayfly::rootfs {

// Limits on what a hostile image can make the tree hold. Entries that were replaced or removed still count.
inline constexpr std::size_t max_entries = 2'000'000;
inline constexpr std::size_t max_depth = 256;
inline constexpr std::size_t max_name_bytes = 255;
// All names, symlink targets and folders' extended attributes together.
inline constexpr std::size_t max_tree_text_bytes = std::size_t{256} << 20;

struct Attributes {
  std::uint32_t mode = 0755;  // only the low 12 bits count
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  timespec mtime{};
  // Only security.capability and user.* are stored, so no input can steer the overlay on top.
  std::map<std::string, std::string> xattrs;
};

// Paths are relative to the root, which is "". Empty and "." components are skipped, ".." is refused,
// and no symlink is followed.
class FileTree {
 public:
  struct Node;
  struct Entry {
    Node* node = nullptr;
    std::uint32_t layer = 0;  // the last one that added this name, or anything under it
  };
  struct Node {
    bool is_directory() const { return type == S_IFDIR; }
    const Node* child(std::string_view name) const;

    std::uint32_t type = S_IFDIR;
    std::uint32_t cleared_in = 0;  // the last layer that removed the lower layers' children
    std::size_t index = 0;         // nodes count up from the root's 0
    std::string target;            // a symlink's
    std::map<std::string, Entry, std::less<>> children;
  };

  FileTree() : nodes_(1) {}

  const Node& root() const { return nodes_.front(); }
  const Node* find(std::string_view path) const;

  // Missing parents are created, and whatever had the path is replaced; but a folder added over a folder
  // is the same node, with its children.
  Result<const Node*> add(std::string_view path, std::uint32_t type, std::string_view target = {});
  Result<> link(std::string_view path, std::string_view existing);
  Result<> link(std::string_view path, const Node& existing);  // not a folder

  // Counts text that the tree's owner keeps beside it against max_tree_text_bytes.
  Result<> charge(std::size_t bytes);

  // For a layer that names again every entry that it keeps, and so replaces the whole tree.
  void count_anew() { entries_ = text_bytes_ = 0; }

  // A missing path is no error for these.
  void remove(std::string_view path);
  // For whiteouts: these remove only what earlier layers added, and keep what came since next_layer().
  void remove_lower(std::string_view path);
  void remove_lower_children(std::string_view path);
  void next_layer() { ++layer_; }

 private:
  struct Place {
    Node* folder = nullptr;
    std::string_view name;
  };

  Place locate(std::string_view path);
  Result<Entry*> make_entry(std::string_view path);
  Result<Entry*> make_child(Node& folder, std::string_view name);
  Node* make_node(std::uint32_t type);
  void clear_lower(Node& folder);

  std::deque<Node> nodes_;
  std::size_t entries_ = 0;
  std::size_t text_bytes_ = 0;
  std::uint32_t layer_ = 1;
};

}  // namespace mayfly::rootfs
