// Git's index (gitformat-index(5), versions 2 to 4). It is read and written here because git has no
// plumbing that carries every flag from one index to another.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mayfly {

inline constexpr std::size_t max_git_index_bytes = std::size_t{512} << 20;

struct IndexEntry {
  // What the file was like when git last looked. Git reads a file again if any of this differs.
  struct Seen {
    std::uint32_t ctime = 0;
    std::uint32_t ctime_ns = 0;
    std::uint32_t mtime = 0;
    std::uint32_t mtime_ns = 0;
    std::uint32_t device = 0;
    std::uint32_t inode = 0;
    std::uint32_t user = 0;
    std::uint32_t group = 0;
    std::uint32_t size = 0;
  };

  bool is_submodule() const { return mode == 0160000; }
  bool stages_the_same(const IndexEntry& other) const {
    return mode == other.mode && id == other.id && intent_to_add == other.intent_to_add;
  }

  std::string path;
  unsigned stage = 0;
  std::uint32_t mode = 0;
  std::string id;  // as bytes
  Seen seen;
  bool assume_unchanged = false;  // with either of these two, git does not look at the file
  bool skip_worktree = false;
  bool intent_to_add = false;
};

struct GitIndex {
  // Null if there is none. The entries must be in order.
  const IndexEntry* find(std::string_view path, unsigned stage = 0) const;

  std::vector<IndexEntry> entries;
  std::size_t hash_bytes = 0;
  bool was_split = false;
  bool is_sparse = false;  // an entry may stand for a whole folder
  std::string extensions;  // the cached trees and the resolved conflicts, which depend on no file's times
};

// Gives the content of the file with this name beside the index, which a split index needs.
using ReadSharedIndex = std::function<std::string(const std::string& name)>;

// Empty if the bytes are not an index.
std::optional<GitIndex> parse_git_index(std::string_view bytes, const ReadSharedIndex& shared = {});

// In one file, and with no other caches than `extensions`.
std::string format_git_index(const GitIndex& index);

// A hash of what is staged. It stays the same when `git status` rewrites the index with new file times.
std::string digest_of(const GitIndex& index);

// The same from an index's bytes. If they do not parse by themselves, it is their plain hash.
std::string staged_digest(std::string_view bytes);

// An extended attribute of a packed mount's root: the paths of its indexes, each followed by a NUL.
inline constexpr const char* git_indexes_attribute = "user.mayfly.git-indexes";

}  // namespace mayfly
